"""Provides transactions, encryption, bulk reads and writes, and the announcement of a commit."""
