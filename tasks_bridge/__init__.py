"""Everything about MCP and its tasks. Never imports `dashboard`."""

VERSION = "0.1.0"
