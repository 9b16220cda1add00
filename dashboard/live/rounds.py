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


def round_cache(subject: Hashable) -> dict[Any, Any]:
    """Returns what this round has read about the subject, for the caller to add to. Only a round keeps it."""
    return _read.get({}).setdefault(subject, {})
