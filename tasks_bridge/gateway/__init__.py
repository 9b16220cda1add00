"""The observing pass-through at /mcp/<server>, and its journal."""
