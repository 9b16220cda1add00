"""Backups, key rotation, and moving from SQLite to PostgreSQL."""
