"""Relays and observes Streamable HTTP, for the gateway."""
