"""The commands that run Tasklens."""

import contextlib
import os
from collections.abc import Callable

import click

from dashboard.cli.setup import demo_option, prepare_database, with_django

EVERY_INTERFACE = ("0.0.0.0", "::")


def _allow_host(context: click.Context, parameter: click.Parameter, host: str) -> str:
    if host not in EVERY_INTERFACE:
        name = f"[{host}]" if ":" in host else host
        os.environ["TASKLENS_ALLOWED_HOSTS"] = f"{os.environ.get('TASKLENS_ALLOWED_HOSTS', '')} {name}"
    return host


def address_options(command: Callable[..., None]) -> Callable[..., None]:
    host = click.option("--host", default="127.0.0.1", show_default=True, callback=_allow_host, help="Listen here.")
    port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 picks one.")
    return host(port(command))


@click.command()
@address_options
@demo_option("Run demo servers and agents, with data kept apart from your own.")
@with_django
def up(host: str, port: int) -> None:
    """Run all of Tasklens in one process."""
    from django.conf import settings

    from dashboard.processes import embedded, web

    listener = web.listen(host, port)
    prepare_database(migrate=True)
    with contextlib.ExitStack() as running:
        running.enter_context(embedded.worker_and_beat())
        if settings.DEMO:
            from dashboard.demo.launcher import demo

            running.enter_context(demo(web.local_url(listener)))
        web.serve(listener)


@click.command("web")
@address_options
@with_django
def web_command(host: str, port: int) -> None:
    """Serve the pages, the API and the gateway."""
    from dashboard.processes import web

    _need_redis()
    listener = web.listen(host, port)
    prepare_database()
    web.serve(listener)


@click.command()
@with_django
def worker() -> None:
    """Poll servers and carry out actions."""
    from dashboard.celery import app
    from tasks_bridge.polling.dispatcher import stop_dispatcher

    _need_redis()
    prepare_database()
    try:
        app.worker_main(
            ["--quiet", "worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        )
    finally:
        stop_dispatcher()


@click.command()
@with_django
def beat() -> None:
    """Tell the workers when to look for due work. Run one."""
    from dashboard.celery import app

    _need_redis()
    app.start(["--quiet", "beat"])


@click.command()
@with_django
def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    prepare_database(migrate=True)
    click.echo("The database is up to date.")


def _need_redis() -> None:
    from django.conf import settings

    if not settings.REDIS_URL:
        raise click.ClickException("Separate processes need REDIS_URL. To run everything in one, use `tasklens up`.")


COMMANDS = (up, web_command, worker, beat, migrate)
