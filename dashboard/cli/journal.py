"""Commands for what this machine's gateway couldn't record. They need no database."""

import contextlib
import json
import sqlite3

import click

from dashboard.cli.setup import demo_option, with_django


def _opened() -> contextlib.closing[sqlite3.Connection]:
    from django.conf import settings

    from tasks_bridge.gateway.journal import connect

    if not settings.JOURNAL_PATH.exists():
        raise click.ClickException(f"There is no journal in {settings.DATA_DIR}. Run this where `web` or `up` runs.")
    return contextlib.closing(connect(settings.JOURNAL_PATH, "FULL"))


@click.group()
def journal() -> None:
    """Journal entries that couldn't be recorded, and were kept aside."""


@journal.command("list")
@demo_option()
@with_django
def list_entries() -> None:
    """Print each as a line of JSON, with the reason."""
    with _opened() as connection:
        for pk, error, body in connection.execute("SELECT id, error, body FROM rejected ORDER BY id"):
            click.echo(json.dumps({"id": pk, "error": error, "entry": body.decode(errors="replace")}))


@journal.command()
@demo_option()
@with_django
def retry() -> None:
    """Put them back, to be recorded or kept aside again."""
    from tasks_bridge.gateway.journal import retry_rejected

    with _opened() as connection:
        click.echo(f"{retry_rejected(connection):,} put back into the journal.")


COMMANDS = (journal,)
