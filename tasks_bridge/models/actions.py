"""Defines the cancels, answers and launches that are stored for a worker to send."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tasks_bridge.common.formatting import counted_by_kind
from tasks_bridge.models.servers import Server
from tasks_bridge.models.tasks import Task


class ActionKind(models.TextChoices):
    CANCEL = "cancel"
    ANSWER = "answer"
    LAUNCH = "launch"


class Step(models.TextChoices):
    """These are the states of an answer or a launch. A cancel's states are in Cancel."""

    REQUESTED = "requested", "Waiting to be sent"
    ACKNOWLEDGED = "acknowledged", "Accepted"
    STARTED = "started", "Started a task"
    RETURNED = "returned", "Returned at once"
    INPUT_REQUIRED = "input_required", "Needs input"
    FAILED = "failed", "Failed"
    UNKNOWN = "unknown", "Unknown"


class BulkCancel(models.Model):
    """A bulk cancel fixes its set of tasks when the count is shown, so that confirming acts on that very set."""

    query = models.TextField(default="")
    task_ids = models.JSONField()
    # This is the `AllowedServers.text` of whoever drafted the bulk cancel.
    made_in = models.TextField(default="")
    total = models.PositiveIntegerField()
    # This many of the total are calls.
    calls = models.PositiveIntegerField(default=0, db_default=0)
    actor = models.TextField()
    address = models.TextField(default="")
    reason = models.TextField(default="")
    tell_server = models.BooleanField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    confirmed_at = models.DateTimeField(null=True)
    # This many of task_ids have been turned into actions.
    position = models.PositiveIntegerField(default=0)
    unfolding = models.BooleanField(default=False, db_index=True)

    def __str__(self) -> str:
        return f"bulk cancel {self.pk}"

    @property
    def counted(self) -> str:
        return counted_by_kind({"task": self.total - self.calls, "call": self.calls})


class Action(models.Model):
    """An action is something that a server is asked to do, from the request to its result."""

    kind = models.TextField(choices=ActionKind)
    server = models.ForeignKey(Server, models.PROTECT, db_index=False)
    task = models.ForeignKey(Task, models.CASCADE, null=True, related_name="actions")
    bulk = models.ForeignKey(BulkCancel, models.CASCADE, null=True, related_name="actions")
    actor = models.TextField()
    address = models.TextField(default="")
    reason = models.TextField(default="")
    # This says whether to tell the server of a call's cancel. Null leaves that to the server's setting.
    tell_server = models.BooleanField(null=True)
    # For a call that was cancelled at its question, this is the key of the retry that gateways refuse.
    refuses = models.TextField(default="", db_default="")
    # The parameters are encrypted, and are erased once sent.
    params = models.TextField(default="")
    # The summary is redacted, and may be shown. It has an answer's key, a launch's tool, arguments and reply, or
    # whether a cancel's task was stuck and why it was refused.
    summary = models.JSONField(default=dict)

    state = models.TextField()
    detail = models.TextField(default="")
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)
    # This time is null once there is nothing to send. Claiming the action postpones it.
    due_at = models.DateTimeField(null=True)
    attempts = models.PositiveSmallIntegerField(default=0)

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["due_at"], name="action_due", condition=Q(due_at__isnull=False)),
            models.Index(fields=["refuses"], name="action_refuses", condition=~Q(refuses="")),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"
