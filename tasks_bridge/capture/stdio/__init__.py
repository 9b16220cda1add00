"""`tasklens wrap`, on the agent's machine. Nothing here imports Django.

client ─ relay ─ server          The relay only moves lines, and copies them to a process of its own, the reporter,
           │                     which may be slow, outlast it, or die without the client noticing.
        reporter ─ spool ─ uplink ─► Tasklens
"""
