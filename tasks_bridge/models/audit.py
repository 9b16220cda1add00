from django.db import models


class AuditEntry(models.Model):
    """Names are copied in as text, so that removing a user, agent or server changes no entry."""

    id = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField(db_index=True)
    actor = models.TextField()
    address = models.TextField(default="")
    action = models.TextField()
    server = models.TextField(default="")
    task = models.BigIntegerField(null=True)
    target = models.TextField(default="")
    reason = models.TextField(default="")
    result = models.TextField(default="")
    detail = models.TextField(default="")
    digest = models.CharField(max_length=64)


class AuditHead(models.Model):
    """The end of the hash chain. One row, locked by whoever appends."""

    last_id = models.BigIntegerField(default=0)
    digest = models.CharField(max_length=64, default="")
    # Sealed.
    key = models.TextField()
