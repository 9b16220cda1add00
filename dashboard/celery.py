"""The Celery app, and the beat scheduler that sends its ticks."""

import logging
import os
from typing import Any

from celery import Celery
from celery.beat import Scheduler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
# Celery would run Django's checks and ignore what they find. They import every page, which no worker needs.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

from django.conf import settings
from django.utils import timezone

from tasks_bridge.schedule import TICK
lazy from tasks_bridge.health.heartbeats import Role, heartbeat_sender

logger = logging.getLogger(__name__)

# One tick does the work of any number, so with no worker running they needn't fill Redis.
_MOST_WAITING = 20


class TickingScheduler(Scheduler):
    # The stock scheduler blocks, with growing pauses, until it has connected. Each tick here is an attempt of its own.
    producer: Any = None

    def adjust(self, n: float, drift: float = 0) -> float:
        """The stock scheduler wakes 10 ms early and spins until a job is due, which is 2% of a core."""
        return n

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        if not settings.REDIS_URL:
            # A worker would have to keep looking at a broker in memory, which is a third of an idle node's work.
            self.app.tasks[entry.task].apply()
        elif not self._try_to_send(entry.task):
            heartbeat_sender.status(Role.BEAT).problem = "It can't reach Redis."
            return
        heartbeat_sender.status(Role.BEAT).problem = ""
        heartbeat_sender.done_up_to(Role.BEAT, timezone.now())

    def _try_to_send(self, job: str) -> bool:
        try:
            if self._jobs_waiting() < _MOST_WAITING:
                self.app.send_task(job, retry=False, ignore_result=True)
        except Exception as error:
            logger.warning("Beat can't reach Redis: %s", error)
            return False
        return True

    def _jobs_waiting(self) -> int:
        pool: Any = self.app.pool
        with pool.acquire(block=True) as broker:
            return int(broker.default_channel.queue_declare(settings.CELERY_TASK_DEFAULT_QUEUE).message_count)


app = Celery("tasklens", include=["tasks_bridge.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
# The current app is per thread, and jobs are sent from many.
app.set_default()
app.conf.beat_scheduler = TickingScheduler
app.conf.beat_schedule = {
    "dispatch due work": {"task": "tasks_bridge.tasks.dispatch_due", "schedule": TICK},
    "keep house": {"task": "tasks_bridge.tasks.keep_house", "schedule": 5},
}
