"""Runs the reporter's process. Its arguments are the server's name and its pid."""

import os
import sys

# Following a redirect would take the agent's key along. The limit counts the first request too.
os.environ["WEBSOCKETS_MAX_REDIRECTS"] = "1"

from tasks_bridge.capture.stdio.reporter import Reporter

# The spool holds agents' arguments and results.
os.umask(0o077)
with open(1, "wb") as relay:
    Reporter(sys.argv[1], int(sys.argv[2]), relay).run(sys.stdin.buffer)
