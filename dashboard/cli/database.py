"""Commands that set the database up."""

import sys
from pathlib import Path

import click

from dashboard.cli.setup import prepare_database, with_django


@click.command()
@with_django
def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    prepare_database(migrate=True)
    click.echo("The database is up to date.")


@click.command("move-to-postgres")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@with_django
def move_to_postgres(folder: Path | None) -> None:
    """Copy the embedded store in FOLDER into the empty database at DATABASE_URL.

    FOLDER is the data folder by default. Stop Tasklens first, and keep its secret key.
    """
    from django.conf import settings

    from dashboard import moving

    source = moving.open_embedded((folder or settings.DATA_DIR).resolve())
    prepare_database(migrate=True)
    with click.progressbar(length=source.rows, label="Copying", file=sys.stderr) as bar:
        words = moving.move(source, bar.update)
    click.echo(words)


COMMANDS = (migrate, move_to_postgres)
