"""Celery jobs. They carry no state: the database says what is due, so a lost or repeated job does no harm."""

import logging
import time

from celery import shared_task
from django.db import transaction

from tasks_bridge import pulse, retention
from tasks_bridge.background import background_loop
from tasks_bridge.database import surviving_outages
from tasks_bridge.polling.dispatcher import dispatcher
from tasks_bridge.schedule import TICK

logger = logging.getLogger(__name__)


@shared_task(ignore_result=True)
def dispatch_due() -> None:
    with surviving_outages():
        pulse.beat(pulse.Role.POLLER)
        dispatcher().dispatch_due()


@shared_task(ignore_result=True)
def prune() -> None:
    """Stops well before the next tick is due, so that polls and cancels never wait long behind it."""
    deadline = time.monotonic() + TICK / 2
    with surviving_outages():
        while retention.prune_a_batch():
            if time.monotonic() > deadline:
                prune.apply_async(retry=False, expires=5)
                return


def dispatch_after_commit() -> None:
    """Saves waiting for the next tick. It happens on another thread, because the broker may be slow or down."""
    loop = background_loop()
    transaction.on_commit(lambda: loop.call_soon_threadsafe(loop.run_in_executor, None, _enqueue))


def _enqueue() -> None:
    try:
        dispatch_due.apply_async(retry=False, expires=5)
    except Exception as error:
        logger.warning("Couldn't reach the broker; the work waits in the database: %s", error)
