"""Streams tasks and the audit log as CSV or JSON Lines, in constant memory."""
