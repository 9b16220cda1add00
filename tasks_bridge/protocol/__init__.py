"""Turns MCP messages into immutable values, with no Django, socket or clock.

Only this package knows protocol versions and vendors' shapes.
"""
