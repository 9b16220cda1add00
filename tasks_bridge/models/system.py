from django.db import models


class JournalCursor(models.Model):
    """How far a gateway's journal has been recorded. It moves in the same transaction as the records."""

    journal = models.CharField(max_length=32, primary_key=True)
    position = models.BigIntegerField(default=0)


class Pulse(models.Model):
    """The last sign of life from one part of Tasklens on one machine."""

    role = models.TextField()
    node = models.TextField()
    at = models.DateTimeField()
    problem = models.TextField(default="")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["role", "node"], name="one_pulse_a_part")]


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
