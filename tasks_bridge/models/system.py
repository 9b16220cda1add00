from django.db import models
from django.utils import timezone


class JournalCursor(models.Model):
    """How far a gateway's journal has been recorded. It moves in the same transaction as the records."""

    journal = models.CharField(max_length=32, primary_key=True)
    position = models.BigIntegerField(default=0)


class Heartbeat(models.Model):
    """The last sign of life from one part of Tasklens in one process."""

    role = models.TextField()
    node = models.TextField()
    # In a container, each start has the same one.
    pid = models.BigIntegerField(default=0)
    started_at = models.DateTimeField(default=timezone.now)
    at = models.DateTimeField()
    is_stopped = models.BooleanField(default=False)
    problem = models.TextField(default="")
    # Its work is done up to this time.
    current_at = models.DateTimeField(null=True)
    # Seconds by which its clock is ahead of the database's.
    clock_lead = models.FloatField(default=0)
    # A gateway's journal: its name, and the entries that wait or were set aside.
    journal = models.TextField(default="")
    backlog = models.BigIntegerField(default=0)
    set_aside = models.BigIntegerField(default=0)

    class Meta:
        db_table = "tasks_bridge_pulse"
        constraints = [
            models.UniqueConstraint(fields=["role", "node", "pid", "started_at"], name="one_pulse_a_process")
        ]


class Parked(models.Model):
    """An observation that waits for the other nodes' journals, which may hold the creation of its task."""

    server = models.ForeignKey("Server", models.CASCADE, db_index=False)
    scope = models.TextField(db_index=True)
    at = models.DateTimeField()
    # A task of another session or credential has its id, and may be the one that is meant.
    has_namesake = models.BooleanField(default=False)
    # JSON, without the caller's access.
    observation = models.TextField()


class Outage(models.Model):
    """A time during which Tasklens wasn't watching."""

    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)


class Retention(models.Model):
    """How many days to keep things; null is for ever. One row."""

    payload_days = models.FloatField(null=True)
    task_days = models.FloatField(null=True)
    audit_days = models.FloatField(null=True)
    # Null while everything is kept.
    due_at = models.DateTimeField(null=True)


class OAuthValue(models.Model):
    """The MCP SDK's tokens, registrations and pending authorisations. Sealed."""

    server = models.ForeignKey("Server", models.CASCADE)
    key = models.CharField(max_length=128)
    value = models.TextField()
    expires_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["server", "key"], name="one_oauth_value_a_key")]


class RedactionJob(models.Model):
    """Applies today's rules to what is stored, and then rewrites SQLite's files. An erasure needs only the latter."""

    class Stage(models.TextChoices):
        REDACTING = "redacting", "Redacting"
        COMPACTING = "compacting", "Rewriting the database's files"
        FLUSHING = "flushing", "Emptying the database's log"
        DONE = "done", "Done"

    actor = models.TextField()
    address = models.TextField(default="")
    is_erasure = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    stage = models.TextField(choices=Stage)
    # Null once it is done.
    due_at = models.DateTimeField(null=True, default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    problem = models.TextField(default="")
    # By each model that isn't finished: the last id that has been checked, and the last that is to be.
    remaining = models.JSONField(default=dict)
    total = models.BigIntegerField(default=0)
    checked = models.BigIntegerField(default=0)
    changed = models.BigIntegerField(default=0)
