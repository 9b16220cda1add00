"""Adds the servers in a client's mcp.json, and rewrites it to go through Tasklens. Nothing in it is ever run."""
