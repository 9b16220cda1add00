"""Keeps open pages true: renders each region once per change and pushes it to everyone who shows it."""
