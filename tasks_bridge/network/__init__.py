"""Opens Tasklens's connections, whether for an agent or for itself."""
