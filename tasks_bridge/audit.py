"""Appends to the audit log. Each entry's keyed hash covers the entry before it."""

import hmac
import json
from collections.abc import Sequence
from datetime import UTC
from typing import Any

from django.utils import timezone

from tasks_bridge import secrets
from tasks_bridge.database import writing
from tasks_bridge.models import AuditEntry, AuditHead


def log(**fields: Any) -> None:
    append([AuditEntry(at=timezone.now(), **fields)])


def append(entries: Sequence[AuditEntry]) -> None:
    """Call it last in a transaction: it holds a lock that every other writer of the log needs."""
    if not entries:
        return
    with writing():
        head = _locked_head()
        key = secrets.unseal(head.key).encode()
        for entry in entries:
            entry.id = head.last_id = head.last_id + 1
            entry.digest = head.digest = digest(key, head.digest, entry)
        AuditEntry.objects.bulk_create(entries)
        head.save()


def digest(key: bytes, previous: str, entry: AuditEntry) -> str:
    signed = [
        previous,
        entry.id,
        entry.at.astimezone(UTC).isoformat(),
        entry.actor,
        entry.address,
        entry.action,
        entry.server,
        entry.task,
        entry.target,
        entry.reason,
        entry.result,
        entry.detail,
    ]
    return hmac.digest(key, json.dumps(signed).encode(), "sha256").hex()


def check_secret() -> None:
    """Raises WrongSecret if the database was written with another secret key."""
    with writing():
        secrets.unseal(_locked_head().key)


def _locked_head() -> AuditHead:
    new_key = {"key": lambda: secrets.seal(secrets.new_key("audit"))}
    return AuditHead.objects.select_for_update().get_or_create(pk=1, defaults=new_key)[0]
