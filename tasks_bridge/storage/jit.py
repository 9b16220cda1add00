"""Turns PostgreSQL's JIT compiler off. It takes seconds to compile a search that then runs in milliseconds."""

from typing import Any
from weakref import WeakSet

# The pool lends a connection for each request, and once is enough.
_turned_off: WeakSet[Any] = WeakSet()


def turn_off(connection: Any, **_: Any) -> None:
    # PgBouncer would refuse this as one of a connection's options.
    if connection.vendor == "postgresql" and connection.connection not in _turned_off:
        connection.connection.execute("SET jit = off")
        _turned_off.add(connection.connection)
