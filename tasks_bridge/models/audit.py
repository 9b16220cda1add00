from typing import Any, NoReturn

from django.db import NotSupportedError, models


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotSupportedError("The audit log is append-only.")


class AuditQuerySet(models.QuerySet["AuditEntry"]):
    update = delete = _refuse

    def prune(self) -> None:
        super().delete()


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

    objects = AuditQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=[name, "id"], name=f"audit_by_{name}") for name in ("actor", "action", "server")]

    save = delete = _refuse


class AuditHead(models.Model):
    """The two ends of the hash chain. One row, locked by whoever appends."""

    pruned_id = models.BigIntegerField(default=0)
    pruned_digest = models.CharField(max_length=64, default="")
    last_id = models.BigIntegerField(default=0)
    digest = models.CharField(max_length=64, default="")
    was_altered = models.BooleanField(default=False)
    signature = models.CharField(max_length=64, default="")
    # Sealed, so that changing the secret key leaves the chain as it is.
    key = models.TextField()
