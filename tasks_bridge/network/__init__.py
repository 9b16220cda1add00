"""How Tasklens opens connections, whether for an agent or for itself."""
