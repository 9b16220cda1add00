"""Defines the rows that Tasklens keeps about its own processes, journals and maintenance."""

from django.db import models
from django.utils import timezone


class JournalCursor(models.Model):
    """A cursor marks how far a gateway's journal has been recorded. It moves in the transaction that records."""

    journal = models.CharField(max_length=32, primary_key=True)
    position = models.BigIntegerField(default=0)
    # By server id, this holds the last entry that was recorded before its turn.
    ahead = models.JSONField(default=dict, db_default={})


class Heartbeat(models.Model):
    """A heartbeat is the last sign of life from one part of Tasklens in one process."""

    role = models.TextField()
    node = models.TextField()
    # In a container, each start has the same pid.
    pid = models.BigIntegerField(default=0)
    started_at = models.DateTimeField(default=timezone.now)
    at = models.DateTimeField()
    is_stopped = models.BooleanField(default=False)
    problem = models.TextField(default="")
    # The role's work is done up to this time.
    current_at = models.DateTimeField(null=True)
    # The process's clock is this many seconds ahead of the database's.
    clock_lead = models.FloatField(default=0)
    # These give the name of a gateway's journal, and how many of its entries wait or were set aside.
    journal = models.TextField(default="")
    backlog = models.BigIntegerField(default=0)
    set_aside = models.BigIntegerField(default=0)
    # This says that a disk which the process writes to is filling up.
    disk_warning = models.TextField(default="", db_default="")

    class Meta:
        db_table = "tasks_bridge_pulse"
        constraints = [
            models.UniqueConstraint(fields=["role", "node", "pid", "started_at"], name="one_pulse_a_process")
        ]


class Parked(models.Model):
    """A parked observation waits for the other nodes' journals, which may hold the creation of its task."""

    server = models.ForeignKey("Server", models.CASCADE, db_index=False)
    scope = models.TextField(db_index=True)
    at = models.DateTimeField()
    # A task of another session or credential has the same id, and may be the one that is meant.
    has_namesake = models.BooleanField(default=False)
    # The observation is stored as JSON, without the caller's access.
    observation = models.TextField()


class Outage(models.Model):
    """An outage is a time during which Tasklens wasn't watching."""

    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)


class Retention(models.Model):
    """This table's one row says how many days to keep things. Null means for ever."""

    payload_days = models.FloatField(null=True)
    task_days = models.FloatField(null=True)
    # Null here means as long as tasks.
    call_days = models.FloatField(null=True)
    audit_days = models.FloatField(null=True)
    # This is null while everything is kept.
    due_at = models.DateTimeField(null=True)


class OAuthValue(models.Model):
    """Holds one of the MCP SDK's tokens, registrations or pending authorisations. The value is encrypted."""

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
    # This is null once the job is done.
    due_at = models.DateTimeField(null=True, default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    problem = models.TextField(default="")
    # For each unfinished model, this holds the last id that has been checked, and the last that is to be.
    remaining = models.JSONField(default=dict)
    total = models.BigIntegerField(default=0)
    checked = models.BigIntegerField(default=0)
    changed = models.BigIntegerField(default=0)
