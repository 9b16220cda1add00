"""Gets Django ready for a command, and turns the usual failures into one line."""

import contextlib
import gc
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any
lazy import ctypes
lazy import resource

import click
lazy import django
lazy import psycopg
lazy from django.apps import apps
lazy from django.core.exceptions import ImproperlyConfigured
lazy from django.core.management import call_command
lazy from django.db import OperationalError, ProgrammingError, connection
lazy from django.db.migrations.executor import MigrationExecutor

lazy from tasks_bridge import audit
lazy from tasks_bridge.actions.authorisation import Refused
lazy from tasks_bridge.storage.encryption import WrongSecret
lazy from tasks_bridge.storage.rows import fetch

# This constant is from glibc's malloc.h.
_M_ARENA_MAX = -8
# Every release sends a heartbeat within this many seconds.
_HEARTBEAT_WITHIN = 3


def _use_demo(context: click.Context, parameter: click.Parameter, wanted: bool) -> bool:
    if wanted:
        os.environ["TASKLENS_DEMO"] = "1"
    return wanted


def demo_option(about: str = "Use the demo's data.") -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--demo", is_flag=True, expose_value=False, callback=_use_demo, help=about)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What is imported stays for good, so the collector needn't walk it, either meanwhile or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def with_django(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        # Batches make many objects, of which few are garbage.
        gc.set_threshold(20_000)
        os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
        # The journal and the database hold agents' arguments and results.
        os.umask(0o077)
        logging.captureWarnings(True)
        allow_many_files()
        _share_freed_memory()
        try:
            with importing():
                # A forked process has its parent's.
                if not apps.ready:
                    django.setup()
        except ImproperlyConfigured as error:
            raise click.ClickException(str(error)) from None

        try:
            command(*args, **kwargs)
        except (Refused, WrongSecret) as error:
            raise click.ClickException(str(error)) from None
        except (OperationalError, ProgrammingError) as error:
            place = "in TASKLENS_DATA_DIR" if connection.vendor == "sqlite" else "at DATABASE_URL"
            raise click.ClickException(f"The database {place} can't be used: {' '.join(str(error).split())}") from None

    return run


def allow_many_files() -> None:
    """Raises the limit on open files. Each stream takes two, and the usual limit is 1,024 or 256."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _share_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread's arena, and each request has a thread of its own."""
    if sys.platform == "linux":
        # Other C libraries have neither the function nor the habit.
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def prepare_database(*, migrate: bool | None = None) -> None:
    """By default, the embedded store is migrated, and a shared one must be up to date already."""
    is_embedded = connection.vendor == "sqlite"
    with contextlib.nullcontext() if is_embedded else _alone_in_postgres():
        executor = MigrationExecutor(connection)
        known, ours = executor.loader.disk_migrations, ("dashboard", "tasks_bridge")
        if any(app in ours for app, _ in executor.loader.applied_migrations.keys() - known.keys()):
            raise click.ClickException("This database belongs to a later release of Tasklens. Upgrade to that.")
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            if not (is_embedded if migrate is None else migrate):
                raise click.ClickException("The database isn't up to date. Run `tasklens migrate` first.")
            if is_embedded and _is_in_use():
                raise click.ClickException("An earlier release is running on this data folder. Stop it first.")
            call_command("migrate", verbosity=0, skip_checks=True)
        # This call raises if the secret key is the wrong one.
        audit.current_key()
    # This thread may have no more use for its connection.
    connection.close()


def _is_in_use() -> bool:
    """A running release can't read or write what a migration has converted. A recent heartbeat may be a last one."""
    if (table := "tasks_bridge_pulse") not in connection.introspection.table_names():
        return False
    recent = f"SELECT at FROM {table} WHERE at > datetime('now', '-1 minute')"
    if before := fetch(recent):
        time.sleep(_HEARTBEAT_WITHIN)
    return bool(before and set(fetch(recent)) - set(before))


@contextlib.contextmanager
def _alone_in_postgres() -> Iterator[None]:
    """Makes processes that start together take turns. It bypasses the pool, which wouldn't say why it can't connect."""
    with connection.wrap_database_errors, psycopg.connect(**connection.get_connection_params()) as own:
        if own.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise click.ClickException("The database at DATABASE_URL must be created with the encoding UTF8.")
        own.execute("SELECT pg_advisory_xact_lock(hashtext('tasklens migrate'))")
        yield
