"""Messages in, immutable values out: no Django, socket or clock.

The only place that knows protocol versions and vendors' shapes.
"""
