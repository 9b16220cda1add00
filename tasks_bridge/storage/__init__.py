"""Transactions, encryption, bulk reads and writes, and announcing a commit."""
