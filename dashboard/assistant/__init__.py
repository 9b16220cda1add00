"""Tasklens as an MCP server, for an on-call assistant."""
