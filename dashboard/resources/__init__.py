"""What pages, the API, exports and the MCP server share: finding a row, and putting it into JSON."""
