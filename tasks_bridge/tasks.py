"""Celery jobs. They carry no state: the database says what is due, so a lost or repeated job does no harm."""

import logging
import threading
import time
from collections.abc import Callable

from celery import Task, shared_task
from django.conf import settings
from django.db import close_old_connections, transaction
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.common.background_loop import background_loop
from tasks_bridge.common.node import node
from tasks_bridge.maintenance import old_errors, redaction_jobs, retention
from tasks_bridge.polling.dispatcher import dispatcher
from tasks_bridge.rules import enforcing, watching_agents
from tasks_bridge.storage.transactions import reconnect, start_thread, surviving_outages

logger = logging.getLogger(__name__)
_REST_FACTOR, _LONGEST_REST = 50, 25


class _BackgroundJob:
    """Runs work on a thread of its own, so that polls and cancels never wait behind it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._lock, self._wanted = work, threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def start_unless_busy(self) -> None:
        with self._lock:
            self._wanted.set()
            # An unexpected error ends the thread.
            if not (self._thread and self._thread.is_alive()):
                self._thread = start_thread(self._work.__name__, self._serve)

    def _serve(self) -> None:
        """The thread stays, because opening SQLite again costs more than most runs do."""
        while self._wanted.wait():
            with surviving_outages():
                self._work()
            close_old_connections()
            # A request that came during the run is dropped, so that runs never follow without a pause.
            self._wanted.clear()


def _run_maintenance() -> None:
    while any(
        [recorder.record_parked(), retention.prune_a_batch(), redaction_jobs.take_a_step(), old_errors.describe_some()]
    ):
        # The pause lets other writers have their turn.
        time.sleep(0.01)


def _watch_agents() -> None:
    started = time.thread_time()
    watching_agents.check_agents(timezone.now())
    # A check reads the last minute's calls. When those are very many, resting keeps it to a small share of a core.
    time.sleep(min(_REST_FACTOR * (time.thread_time() - started), _LONGEST_REST))


_agents = _BackgroundJob(_watch_agents)
_housekeeping, _rules = _BackgroundJob(_run_maintenance), _BackgroundJob(enforcing.run_due)


@shared_task(ignore_result=True)
def dispatch_due() -> None:
    with surviving_outages():
        if (due := dispatcher().dispatch_due()) and due.rules:
            _rules.start_unless_busy()


@shared_task(ignore_result=True)
def keep_house() -> None:
    _housekeeping.start_unless_busy()
    _agents.start_unless_busy()


def dispatch_after_commit(job: Task[[], None] = dispatch_due) -> None:
    """Sends the job without waiting for the next tick.

    Another thread does so, because the broker may be slow or down.
    """
    if settings.REDIS_URL:
        loop = background_loop()
        transaction.on_commit(lambda: loop.call_soon_threadsafe(loop.run_in_executor, None, _enqueue, job))
    else:
        transaction.on_commit(node.work_added.set)


def run_every_job() -> None:
    """Runs them on this thread. It is for a node that has no broker."""
    for job in (dispatch_due, keep_house):
        job.apply()
    reconnect()


def _enqueue(job: Task[[], None]) -> None:
    try:
        job.apply_async(retry=False)
    except Exception as error:
        logger.warning("Couldn't reach the broker; the work waits in the database: %s", error)
