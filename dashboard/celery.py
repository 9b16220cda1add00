import os

from celery import Celery
from celery.beat import Scheduler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")

from tasks_bridge.schedule import TICK


class SleepingScheduler(Scheduler):
    """The stock one wakes 10 ms early and spins until a job is due, which at two ticks a second is 2% of a core."""

    def adjust(self, n: float, drift: float = 0) -> float:
        return n


app = Celery("tasklens", include=["tasks_bridge.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
# The current app is per thread, and jobs are sent from many.
app.set_default()
app.conf.beat_scheduler = SleepingScheduler
app.conf.beat_schedule = {
    "dispatch due work": {"task": "tasks_bridge.tasks.dispatch_due", "schedule": TICK, "options": {"expires": 5}},
    "prune": {"task": "tasks_bridge.tasks.prune", "schedule": 5, "options": {"expires": 5}},
}
