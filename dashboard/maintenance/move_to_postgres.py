"""Copies an embedded installation into PostgreSQL, in one transaction."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import DataError, connection, connections, models, transaction
from django.utils import timezone

from dashboard.accounts.actors import COMMAND_LINE
from dashboard.config import environment
from tasks_bridge.actions.authorisation import Conflict, Refused
from tasks_bridge.audit import verification
from tasks_bridge.capture.journal import Journal
from tasks_bridge.health import heartbeats
from tasks_bridge.ingest.gateway_journal import drain_all
from tasks_bridge.models import Agent, AuditEntry, AuditHead, Heartbeat, Server, Task
from tasks_bridge.polling.claims import release_all
from tasks_bridge.search import trigrams
from tasks_bridge.storage import encryption

SOURCE = "embedded"
_AT_ONCE = 500


class Embedded(NamedTuple):
    folder: Path
    rows: int


def _tables() -> list[type[models.Model]]:
    return [model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy]


def _source_is_running() -> bool:
    """Reads only the heartbeat column that every release has, because migrating would break a running process."""
    beats = Heartbeat.objects.using(SOURCE).order_by("-at").values_list("at", flat=True)
    if (last := beats.first()) is None:
        return False
    time.sleep(min(max((last + heartbeats.SILENCE - timezone.now()).total_seconds(), 0), heartbeats.SILENCE.seconds))
    return beats.first() != last


def open_embedded(folder: Path) -> Embedded:
    """Checks the embedded store, and brings it up to date as any start would."""
    if connection.vendor == "sqlite":
        raise Refused("Set DATABASE_URL to the PostgreSQL database that the history should move to.")
    config = environment.embedded_database(folder)
    if not config["NAME"].exists():
        raise Refused(f"{folder} isn't a data folder: it has no {config['NAME'].name}.")
    connections.settings[SOURCE] = connections.configure_settings({"default": config})["default"]
    if _source_is_running():
        raise Conflict(f"Tasklens is running on {folder}. Stop it, and try again.")
    try:
        for head in AuditHead.objects.using(SOURCE):
            encryption.unseal(head.key)
    except encryption.WrongSecret:
        where = f"the line in {folder / 'secret.key'}" if (folder / "secret.key").exists() else "the key that it used"
        raise Refused(f"That store was encrypted with another key. Set TASKLENS_SECRET_KEY to {where}.") from None
    call_command("migrate", database=SOURCE, verbosity=0, skip_checks=True)
    return Embedded(folder, sum(model._base_manager.using(SOURCE).count() for model in _tables()))


def move(source: Embedded, copied: Callable[[int], object]) -> str:
    names = ", ".join(f'"{model._meta.db_table}"' for model in _tables()) + f", {trigrams.TABLE}"
    # The source's transaction holds its write lock, so nothing is added behind the copy.
    with transaction.atomic(SOURCE), transaction.atomic(), connection.cursor() as cursor:
        if any(heartbeats.is_running(each, timezone.now()) for each in Heartbeat.objects.all()):
            raise Conflict("Tasklens is running on the PostgreSQL database. Stop every process, and try again.")
        cursor.execute(f"LOCK {names}")
        if any(model._base_manager.exists() for model in (Server, Agent, AuditEntry)):
            raise Conflict("The PostgreSQL database has a history already. Give DATABASE_URL an empty one.")
        cursor.execute(f"TRUNCATE {names}")
        for model in _tables():
            _copy(model, copied)
        _continue_ids()
        trigrams.index_from()
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute(f"ANALYZE {names}")
        verdict = verification.verify()
        release_all(timezone.now())
        Heartbeat.objects.update(is_stopped=True, backlog=0, set_aside=0)
        set_aside = _record_journal(source.folder / settings.JOURNAL_PATH.name)
        COMMAND_LINE.log("storage.move", detail=f"{source.rows:,} rows copied from the embedded store.")
    tasks = f"{Task.objects.count():,} tasks are now in PostgreSQL."
    kept = f"Keep it: its journal has {set_aside:,} entries that couldn't be recorded, and only it has them."
    return f"{tasks} {verdict}\n{source.folder} still holds its copy. {kept if set_aside else 'You can remove it.'}"


def _copy(model: type[models.Model], copied: Callable[[int], object]) -> None:
    fields, table = model._meta.concrete_fields, model._meta.db_table
    as_json = [index for index, field in enumerate(fields) if isinstance(field, models.JSONField)]
    rows = model._base_manager.using(SOURCE).order_by("pk").values_list(*(field.attname for field in fields))
    columns, count = ", ".join(f'"{field.column}"' for field in fields), 0
    try:
        with (
            connection.wrap_database_errors,
            connection.cursor() as cursor,
            cursor.copy(f'COPY "{table}" ({columns}) FROM STDIN') as copy,
        ):
            for count, row in enumerate(map(list, rows.iterator(_AT_ONCE)), 1):
                for index in as_json:
                    row[index] = None if row[index] is None else connection.ops.adapt_json_value(row[index], None)
                copy.write_row(row)
                if not count % _AT_ONCE:
                    copied(_AT_ONCE)
    except DataError as error:
        raise Refused(f"Nothing was moved, because PostgreSQL refuses a row of {table}: {error}") from None
    copied(count % _AT_ONCE)


def _continue_ids() -> None:
    """Continues from SQLite's own counters.

    The audit log may name a task that was pruned, and its id must not come back.
    """
    with connections[SOURCE].cursor() as theirs, connection.cursor() as ours:
        theirs.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0")
        tables = {model._meta.db_table for model in _tables()}
        for table, last in theirs.fetchall():
            if table in tables:
                ours.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])


def _record_journal(path: Path) -> int:
    """Drains a copy of the journal, to leave the folder whole. Draining the original later adds nothing twice.

    Returns the number of entries that are kept aside.
    """
    if path.exists():
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.closing(Journal(path)) as original,
            contextlib.closing(Journal(Path(scratch) / path.name)) as copy,
        ):
            original.file.backup(copy.file)
            drain_all(copy)
            return copy.contents()[2]
    return 0
