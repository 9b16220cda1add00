"""Celery's worker and beat, as threads. Signals stay ours, so stopping never waits for a broker that is down."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from celery.beat import Service
from django.conf import settings
from django.utils import timezone

from dashboard.celery import app
from tasks_bridge.polling.claims import release_all
from tasks_bridge.polling.dispatcher import stop_dispatcher

logger = logging.getLogger(__name__)


def _started(name: str, run: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


@contextmanager
def worker() -> Iterator[threading.Thread]:
    if not settings.REDIS_URL:
        release_all(timezone.now())
    # Jobs only claim work and start it, so one at a time is plenty.
    controller = app.WorkController(
        pool_cls="solo", without_gossip=True, without_mingle=True, without_heartbeat=True, use_eventloop=False
    )
    try:
        yield _started("worker", controller.start)
    finally:
        stop_dispatcher()


@contextmanager
def beat() -> Iterator[threading.Thread]:
    service = Service(app, max_interval=1, scheduler_cls=app.conf.beat_scheduler)
    try:
        yield _started("beat", service.start)
    finally:
        service.stop()


def until_told_to_stop(thread: threading.Thread) -> None:
    stopping = threading.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: stopping.set())
    logger.info("The %s is running.", thread.name)
    while not stopping.wait(1):
        if not thread.is_alive():
            raise click.ClickException(f"The {thread.name} ended by itself. The reason is above.")
