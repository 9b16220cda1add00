"""Our own requests to MCP servers."""
