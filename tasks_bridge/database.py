"""How we write: short transactions that survive an outage."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from django.db import InterfaceError, OperationalError, connections, transaction

logger = logging.getLogger(__name__)

# The database is away or busy, as opposed to unhappy with what we sent.
UNAVAILABLE = (OperationalError, InterfaceError)

# SQLite's own wait for the write lock sleeps blindly; threads of one process queue here instead.
_sqlite_writer = threading.RLock()


@contextmanager
def writing() -> Iterator[None]:
    with _sqlite_writer if connections["default"].vendor == "sqlite" else nullcontext(), transaction.atomic():
        yield


def reconnect() -> None:
    """After an error in a long-lived thread: the next query opens a new connection."""
    connections.close_all()


@contextmanager
def surviving_outages() -> Iterator[None]:
    """For work that falls due again by itself."""
    try:
        yield
    except UNAVAILABLE as error:
        logger.warning("The database is unavailable: %s", error)
        reconnect()
