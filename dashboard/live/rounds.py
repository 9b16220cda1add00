"""Regions that are rendered in one round share what they read."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_read: ContextVar[dict[Hashable, dict[Any, Any]]] = ContextVar("read")


@contextmanager
def one_round() -> Iterator[None]:
    token = _read.set({})
    try:
        yield
    finally:
        _read.reset(token)


def known(subject: Hashable) -> dict[Any, Any]:
    """What this round has read about it so far, to add to. Outside a round, nothing is kept."""
    return _read.get({}).setdefault(subject, {})
