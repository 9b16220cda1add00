import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")

from tasks_bridge.schedule import TICK

app = Celery("tasklens", include=["tasks_bridge.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
# The current app is per thread, and jobs are sent from many.
app.set_default()
app.conf.beat_scheduler = "celery.beat:Scheduler"
app.conf.beat_schedule = {
    "dispatch due work": {"task": "tasks_bridge.tasks.dispatch_due", "schedule": TICK, "options": {"expires": 5}},
    "prune": {"task": "tasks_bridge.tasks.prune", "schedule": 5, "options": {"expires": 5}},
}
