"""Real MCP servers and agents for `tasklens up --demo`. They run in a child process and know nothing of Django."""
