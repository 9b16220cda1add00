"""Celery's worker and beat as threads of the web process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery.beat import Service
from django.conf import settings
from django.utils import timezone

from dashboard.celery import app
from tasks_bridge.polling.claims import release_all
from tasks_bridge.polling.dispatcher import stop_dispatcher


@contextmanager
def worker_and_beat() -> Iterator[None]:
    if not settings.REDIS_URL:
        release_all(timezone.now())
    # Jobs only claim work and start it, so one at a time is plenty.
    worker = app.WorkController(
        pool_cls="solo", without_gossip=True, without_mingle=True, without_heartbeat=True, use_eventloop=False
    )
    beat = Service(app, max_interval=1, scheduler_cls=app.conf.beat_scheduler)
    for name, part in (("celery worker", worker), ("celery beat", beat)):
        threading.Thread(target=part.start, name=name, daemon=True).start()
    try:
        yield
    finally:
        beat.stop(wait=True)
        stop_dispatcher()
