"""How we write: short transactions, and many rows to a statement."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from django.db import InterfaceError, OperationalError, connections, models, transaction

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


def update_rows(model: type[models.Model], changes: Mapping[Any, Mapping[str, Any]]) -> None:
    """Set different values on many rows, by primary key. `bulk_update` builds a CASE that grows quadratically."""
    connection = connections["default"]
    quote = connection.ops.quote_name
    by_columns: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    for pk, values in changes.items():
        if values:
            by_columns[tuple(values)].append(pk)
    fields = {field.attname: field for field in model._meta.concrete_fields}
    for names, pks in by_columns.items():
        assignments = ", ".join(f"{quote(name)} = %s" for name in names)
        sql = f"UPDATE {quote(model._meta.db_table)} SET {assignments} WHERE {quote(model._meta.pk.attname)} = %s"
        rows = [[*(fields[name].get_db_prep_save(changes[pk][name], connection) for name in names), pk] for pk in pks]
        with connection.cursor() as cursor:
            cursor.executemany(sql, rows)
