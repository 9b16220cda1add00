"""Reads the environment, and sets up logging, public addresses and limits on requests."""
