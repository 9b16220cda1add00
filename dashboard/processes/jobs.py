"""The worker and beat, as threads. Signals stay ours, so stopping never waits for a broker that is down."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from celery.beat import Service
from django.conf import settings
from django.utils import timezone

from dashboard.celery import app
from dashboard.processes.lifecycle import Lifecycle
from tasks_bridge.common.node import node
from tasks_bridge.common.threads import on_each, start_thread
from tasks_bridge.polling.claims import release_all
from tasks_bridge.polling.dispatcher import stop_dispatcher
from tasks_bridge.tasks import run_every_job
from tasks_bridge.telemetry import settings as telemetry

# OpenTelemetry's packages take time and memory to import.
lazy from tasks_bridge.telemetry.exporter import exporting

logger = logging.getLogger(__name__)


def _sending_spans() -> AbstractContextManager[None]:
    """A cluster may set OpenTelemetry's variables for every program in it, so a wrong one stops only the spans."""
    if not telemetry.wants_spans():
        return nullcontext()
    try:
        telemetry.check()
    except ValueError as error:
        logger.warning("No spans are sent. %s", error)
        return nullcontext()
    return exporting()


def _start_worker() -> threading.Thread:
    if not settings.REDIS_URL:
        # Beat then runs the timed jobs itself, which leaves those that a new action asks for.
        release_all(timezone.now())
        return on_each(node.work_added, "worker", run_every_job)
    # Jobs only claim work and start it, so one at a time is plenty.
    controller = app.WorkController(
        pool_cls="solo", without_gossip=True, without_mingle=True, without_heartbeat=True, use_eventloop=False
    )
    return start_thread("worker", controller.start)


@contextmanager
def worker() -> Iterator[threading.Thread]:
    try:
        with _sending_spans():
            yield _start_worker()
    finally:
        stop_dispatcher()


@contextmanager
def beat() -> Iterator[threading.Thread]:
    service = Service(app, max_interval=1, scheduler_cls=app.conf.beat_scheduler)
    try:
        yield start_thread("beat", service.start)
    finally:
        service.stop()


def until_told_to_stop(thread: threading.Thread) -> None:
    lifecycle = Lifecycle(lambda: logger.info("The %s is running.", thread.name))
    lifecycle.needs(thread)
    lifecycle.wait()
