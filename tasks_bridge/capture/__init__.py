"""Passes agents' traffic on, and turns a copy of it into facts that outlast a crash. Nothing here imports Django.

relay ─► observer ─► journal ─► drain ─► Tasklens's database

`http` and `stdio` hold what differs between the gateway and `tasklens wrap`.
"""
