"""Makes Tasklens's own requests to MCP servers."""
