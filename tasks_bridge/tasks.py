"""Celery jobs. They carry no state: the database says what is due, so a lost or repeated job does no harm."""

import logging
import threading
import time

from celery import shared_task
from django.db import transaction

from tasks_bridge import recorder, retention
from tasks_bridge.background import background_loop
from tasks_bridge.database import reconnect, surviving_outages
from tasks_bridge.polling.dispatcher import dispatcher

logger = logging.getLogger(__name__)

_keeping_house = threading.Lock()


@shared_task(ignore_result=True)
def dispatch_due() -> None:
    with surviving_outages():
        dispatcher().dispatch_due()


@shared_task(ignore_result=True)
def keep_house() -> None:
    """On a thread of its own, so that polls and cancels never wait behind it."""
    if _keeping_house.acquire(blocking=False):
        threading.Thread(target=_keep_house, name="housekeeping", daemon=True).start()


def _keep_house() -> None:
    try:
        with surviving_outages():
            while recorder.record_parked() | retention.prune_a_batch():
                # Lets other writers have their turn.
                time.sleep(0.01)
    finally:
        reconnect()
        _keeping_house.release()


def dispatch_after_commit() -> None:
    """Saves waiting for the next tick. It happens on another thread, because the broker may be slow or down."""
    loop = background_loop()
    transaction.on_commit(lambda: loop.call_soon_threadsafe(loop.run_in_executor, None, _enqueue))


def _enqueue() -> None:
    try:
        dispatch_due.apply_async(retry=False)
    except Exception as error:
        logger.warning("Couldn't reach the broker; the work waits in the database: %s", error)
