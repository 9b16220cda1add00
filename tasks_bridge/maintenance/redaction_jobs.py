"""Moves redaction jobs along. Each step is stored with its work, so a job goes on after a restart."""

import contextlib
import sqlite3
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.models import Count, F, Max, QuerySet
from django.utils import timezone

from tasks_bridge import audit, recorder
from tasks_bridge.models import RedactionJob
from tasks_bridge.recorder import redacting
from tasks_bridge.search import trigrams
from tasks_bridge.storage.transactions import writing

Stage = RedactionJob.Stage
_RETRY_AFTER = {Stage.COMPACTING: timedelta(minutes=1), Stage.FLUSHING: timedelta(seconds=2)}
# Other writers wait while we do.
_LONGEST_WAIT_FOR_LOCK = 2


def new_job(actor: str, address: str) -> RedactionJob:
    """It covers the rows that exist now. Later ones are stored under today's rules anyway."""
    job = RedactionJob(actor=actor, address=address, stage=Stage.REDACTING)
    for name, table in redacting.TABLES.items():
        found = table.model._default_manager.aggregate(count=Count("pk"), last=Max("pk"))
        job.total += found["count"]
        job.remaining[name] = [0, found["last"] or 0]
    return job


def take_a_step() -> bool:
    """True if there may be more to do now. Two processes may take the same step, and only one stores it."""
    job = RedactionJob.objects.filter(due_at__lte=timezone.now()).order_by("-is_erasure", "pk").first()
    if job is None:
        return False
    if job.stage == Stage.REDACTING:
        _redact_some(job)
        return True
    # One rewrite serves every job that waits for one now.
    waiting = RedactionJob.objects.filter(stage=job.stage)
    waiting = waiting.filter(pk__in=list(waiting.values_list("pk", flat=True)))
    try:
        for path in _sqlite_files():
            (_compact if job.stage == Stage.COMPACTING else _flush)(path)
    except sqlite3.Error as error:
        waiting.update(problem=str(error), due_at=timezone.now() + _RETRY_AFTER[Stage(job.stage)])
    else:
        if job.stage == Stage.COMPACTING:
            waiting.update(stage=Stage.FLUSHING, problem="", due_at=timezone.now())
        else:
            _finish(waiting)
    return True


def _redact_some(job: RedactionJob) -> None:
    name = next(name for name in redacting.TABLES if name in job.remaining)
    table, (after, last) = redacting.TABLES[name], job.remaining[name]
    checked = redacting.check(table, after, last)
    remaining = {other: ids for other, ids in job.remaining.items() if other != name}
    if checked.position is not None:
        remaining[name] = [checked.position, last]
    stage = Stage.REDACTING if remaining else Stage.COMPACTING
    with recorder.lock_servers(redacting.servers_of(checked.changes)):
        unmoved = RedactionJob.objects.filter(pk=job.pk, remaining=job.remaining)
        if unmoved.update(remaining=remaining, stage=stage, checked=F("checked") + checked.rows):
            changed = redacting.store(table, checked.changes)
            RedactionJob.objects.filter(pk=job.pk).update(changed=F("changed") + changed)


def _sqlite_files() -> list[Path]:
    database = [Path(connection.settings_dict["NAME"])] if connection.vendor == "sqlite" else []
    return [path for path in (settings.JOURNAL_PATH, *database) if path.exists()]


def _connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout=_LONGEST_WAIT_FOR_LOCK, isolation_level=None))


def _compact(path: Path) -> None:
    """SQLite leaves old values in the unused parts of its pages, and in its text index until that is merged."""
    if path != settings.JOURNAL_PATH:
        with writing():
            trigrams.merge()
    with _connect(path) as file:
        file.execute("VACUUM")


def _flush(path: Path) -> None:
    with _connect(path) as file:
        is_busy, _, _ = file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise sqlite3.OperationalError("a long read, such as an export or a backup, is still using the log")


def _finish(jobs: QuerySet[RedactionJob]) -> None:
    with writing():
        for job in jobs.select_for_update():
            jobs.filter(pk=job.pk).update(stage=Stage.DONE, problem="", due_at=None, finished_at=timezone.now())
            if not job.is_erasure:
                detail = f"Checked {job.checked:,} rows, and changed {job.changed:,} values."
                audit.log(actor=job.actor, address=job.address, action="history.redact", result="done", detail=detail)
