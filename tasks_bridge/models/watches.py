"""Defines the polling state of a task that is still being read."""

from django.db import models
from django.db.models import Q

from tasks_bridge.models.servers import Server
from tasks_bridge.models.tasks import Task

OF_CALL = Q(holder__gt="")


class Watch(models.Model):
    """A watch says how and when to poll a task. Deleting it, once nothing is left to read, erases the credentials.

    A live call has one too, but is never polled.
    """

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True)
    server = models.ForeignKey(Server, models.PROTECT, related_name="watches")
    wire_id = models.TextField()
    # This names the gateway process or `wrap` that holds a call, and is empty for a task.
    holder = models.TextField(default="", db_default="")
    # This is set while a call waits for its agent to send it again, with input.
    retry_key = models.TextField(default="", db_default="")

    # The access is encrypted. If it is empty, the server's `own_access` is used.
    access = models.TextField(default="")
    identity = models.TextField(default="")
    # Tasks with the same credential share a rate limit.
    credential = models.TextField(default="", db_default="")
    # This says whether the access is the creator's, without which "not found" proves nothing.
    is_creators = models.BooleanField(default=False)
    # This says whether the server answers us as it answers the agent. It is null until either is known.
    sees_as_agent = models.BooleanField(null=True)
    session_closed = models.BooleanField(default=False)
    # After a 401, these hold the agent's newer credential, which is adopted only if it can read this task.
    trial_access = models.TextField(default="")
    trial_identity = models.TextField(default="")
    # These are the URLs of the sidecars that have seen this caller with the task, newest first. They hold no secret.
    replicas = models.JSONField(null=True)

    # Claiming a poll postpones this time, so the task of a dead worker falls due again.
    poll_at = models.DateTimeField(db_index=True)
    leased_until = models.DateTimeField(null=True)
    poll_hint = models.FloatField(null=True)
    # Something happened at this time that only a later reading can settle.
    doubt_at = models.DateTimeField(null=True)
    # A reading is needed by this time, so neither the agent's polling interval nor a rate limit may put it off.
    needed_at = models.DateTimeField(null=True)
    # A rule or an open page last asked for a fresh reading at this time.
    hurried_at = models.DateTimeField(null=True)

    # These describe the reading that the task shows: when it was asked for, when it came, and its lastUpdatedAt.
    asked_at = models.DateTimeField(null=True)
    checked_at = models.DateTimeField(null=True)
    remote_updated_at = models.DateTimeField(null=True)
    # When an ended task's id is followed again, this is the createdAt of the task that seems to have the id now.
    successor_created_at = models.DateTimeField(null=True)

    failures = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    trouble = models.TextField(default="")
    problem = models.TextField(default="")
    gone_since = models.DateTimeField(null=True)
    # These are the latest periods in which the server didn't answer, as pairs of Unix times.
    outages = models.JSONField(null=True)

    # This is set once the task has ended. Until this time, its result is left to the agent.
    result_due_at = models.DateTimeField(null=True)
    # No agent will ask for the result: we started the task, or the agent has had the result or left it to us.
    owns_result = models.BooleanField(default=False, db_default=False)
    result_attempts = models.PositiveIntegerField(default=0)
    # The agent got this error for `tasks/result` before we knew that the task had failed.
    possible_error = models.TextField(default="")
    # This flag stays set even if a later cancel is refused.
    ignores_cancel = models.BooleanField(default=False)

    # A run with a poll_timeout is cancelled at this time.
    cancel_at = models.DateTimeField(null=True)

    progress_token = models.TextField(default="")
    progress_updates = models.BigIntegerField(default=0, db_default=0)
    has_progressed = models.BooleanField(default=False, db_default=False)
    input_digest = models.TextField(default="")
    # This is the id of a request for input that went to the agent and is not answered yet.
    input_key = models.TextField(default="")
    waiting_since = models.DateTimeField(null=True)
    # These say when the task last stopped waiting for input, and how many seconds it has waited in all.
    resumed_at = models.DateTimeField(null=True)
    waited = models.FloatField(default=0)
    # `waited` may be wrong by this many seconds, because a wait began or ended between two readings.
    wait_margin = models.FloatField(default=0, db_default=0)
    # This time is in the future while the agent holds a request open. It is null if we can't see the agent.
    agent_seen_at = models.DateTimeField(null=True)
    # These say when the agent last asked about the task, and how many seconds it usually leaves between polls.
    agent_asked_at = models.DateTimeField(null=True)
    agent_interval = models.FloatField(default=0, db_default=0)
    # This time is in the future while the agent holds its session's stream of notifications open.
    listening_until = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["checked_at"], name="watch_of_call", condition=OF_CALL)]
