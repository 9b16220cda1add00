"""Everything about MCP and its tasks. Never imports `dashboard`."""

VERSION = "0.1.0"
DEFAULT_URL = "http://127.0.0.1:8000"
