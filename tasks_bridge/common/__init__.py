"""Holds small helpers that know nothing of MCP, and need no Django."""
