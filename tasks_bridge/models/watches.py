from django.db import models

from tasks_bridge.models.servers import Server
from tasks_bridge.models.tasks import Task


class Watch(models.Model):
    """How and when to poll a task. Deleting it, once there is nothing more to read, erases the credentials."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True)
    server = models.ForeignKey(Server, models.PROTECT, related_name="watches")
    wire_id = models.TextField()

    # Sealed. Empty means the server's `own_access`.
    access = models.TextField(default="")
    identity = models.TextField(default="")
    # Whether "not found" under this access proves that the task is gone.
    is_creators = models.BooleanField(default=False)
    session_closed = models.BooleanField(default=False)
    # After a 401: the agent's newer credential, to be adopted only if it can read this task.
    trial_access = models.TextField(default="")
    trial_identity = models.TextField(default="")

    # Claiming postpones this, so the task of a dead worker falls due again.
    poll_at = models.DateTimeField(db_index=True)
    leased_until = models.DateTimeField(null=True)
    poll_hint = models.FloatField(null=True)
    # Something happened at this time that only a later reading can settle.
    doubt_at = models.DateTimeField(null=True)

    # The reading that the task shows: when it was asked for, when it came, and its lastUpdatedAt.
    asked_at = models.DateTimeField(null=True)
    checked_at = models.DateTimeField(null=True)
    remote_updated_at = models.DateTimeField(null=True)

    failures = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    trouble = models.TextField(default="")
    problem = models.TextField(default="")
    gone_since = models.DateTimeField(null=True)
    result_attempts = models.PositiveIntegerField(default=0)
    # What the agent got for `tasks/result` before we knew that the task had failed.
    possible_error = models.TextField(default="")
    # It stays so even if a later cancel is refused.
    ignores_cancel = models.BooleanField(default=False)

    # For a run with a poll_timeout.
    cancel_at = models.DateTimeField(null=True)

    progress_token = models.TextField(default="")
    input_digest = models.TextField(default="")
    # The id of a request for input that went to the agent and is not answered yet.
    input_key = models.TextField(default="")
    waiting_since = models.DateTimeField(null=True)
    # When it last stopped waiting for input, and the seconds that it has waited in all.
    resumed_at = models.DateTimeField(null=True)
    waited = models.FloatField(default=0)
    # In the future while the agent holds a request open. Null if we can't see the agent.
    agent_seen_at = models.DateTimeField(null=True)
