"""Each entry's hash covers the entry before it, and a signed head says where the chain starts and ends."""

import hmac
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

from django.db.models import Max
from django.utils import timezone

from tasks_bridge.models import AuditEntry, AuditHead
from tasks_bridge.storage import encryption
from tasks_bridge.storage.rows import insert_rows
from tasks_bridge.storage.transactions import writing

SIGNED = ("id", "at", "actor", "address", "action", "server", "task", "target", "reason", "result", "detail")
_signed_values = attrgetter(*SIGNED)


def log(**fields: Any) -> None:
    append([AuditEntry(at=timezone.now(), **fields)])


def append(entries: Sequence[AuditEntry]) -> None:
    """Appends entries. Call it last in a transaction: it holds a lock that every other writer of the log needs."""
    if not entries:
        return
    with _changing_head() as (head, key):
        # An entry that somebody planted past the head stays where it is, for `verify` to name.
        head.last_id = max(head.last_id, AuditEntry.objects.aggregate(newest=Max("pk"))["newest"] or 0)
        for entry in entries:
            entry.id = head.last_id = head.last_id + 1
            entry.digest = head.digest = digest(key, head.digest, _signed_values(entry))
        insert_rows(entries)


def drop_oldest(before: datetime, most: int) -> int:
    """Removes entries from the start only, and only while they are intact, so that pruning hides no tampering."""
    with _changing_head() as (head, key):
        first = head.pruned_id
        for stored, *values in AuditEntry.objects.order_by("pk").values_list("digest", *SIGNED)[:most]:
            if values[1] >= before or stored != digest(key, head.pruned_digest, values):
                break
            head.pruned_id, head.pruned_digest = values[0], stored
        AuditEntry.objects.filter(pk__lte=head.pruned_id).prune()
        return head.pruned_id - first


def digest(key: bytes, previous: str, values: Sequence[Any]) -> str:
    signed = [previous, values[0], values[1].astimezone(UTC).isoformat(), *values[2:]]
    return hmac.digest(key, json.dumps(signed).encode(), "sha256").hex()


def signature(key: bytes, head: AuditHead) -> str:
    signed = ["head", head.pruned_id, head.pruned_digest, head.last_id, head.digest, head.was_altered]
    return hmac.digest(key, json.dumps(signed).encode(), "sha256").hex()


def key_of(head: AuditHead) -> bytes:
    return encryption.unseal(head.key).encode()


def current_key() -> bytes:
    """Returns the chain's key. Raises WrongSecret if the database was written with another secret key."""
    # Reading is enough as a rule, and works on a full disk.
    if head := AuditHead.objects.first():
        return key_of(head)
    with _changing_head() as (_, key):
        return key


@contextmanager
def _changing_head() -> Iterator[tuple[AuditHead, bytes]]:
    with writing():
        new_key = {"key": lambda: encryption.seal(encryption.new_key("audit"))}
        head, is_new = AuditHead.objects.select_for_update().get_or_create(pk=1, defaults=new_key)
        key = key_of(head)
        if head.signature != signature(key, head):
            # Work goes on, but signing the head again must not make a forged one look true.
            head.was_altered = not is_new or AuditEntry.objects.exists()
        yield head, key
        head.signature = signature(key, head)
        head.save()
