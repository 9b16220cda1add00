"""Admits agents at /mcp/<server> and at `wrap`'s socket, and hands their traffic to `capture`."""
