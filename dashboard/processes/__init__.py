"""Starts and stops the long-running parts."""
