"""Rules: a query, and what to do with each task that comes to match it."""
