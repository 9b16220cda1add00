"""Records a change of a server's version or tools, and names it in the cause of the tasks that were lost then."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Q

from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import Outcome, Server, ServerChange, Task, ToolList
from tasks_bridge.models.incidents import AT_THAT_TIME
from tasks_bridge.models.tasks import key_of
from tasks_bridge.protocol.facts import ToolInfo
from tasks_bridge.protocol.jsontext import parse
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.storage import broadcast

# A loss and a change that are this close are told together. Either may be noticed first.
_SAME_TIME = timedelta(minutes=5)
_MOST_NAMED, _MOST_LOSSES, _MOST_CHANGES = 8, 5000, 100


def version_changed(batch: Batch, server: int, at: datetime, before: str, after: str) -> bool:
    """Returns False if this change is already on record."""
    return _record(batch, server, at, f"Its version went from {before} to {after}.")


def compare_tools(batch: Batch, server: Server, observation: Observation, tools: Sequence[ToolInfo]) -> None:
    """A list is compared only with the same caller's last, since others may be offered other tools and schemas."""
    if observation.caller and server.own_access and server.checked_at and not server.check_trouble:
        # Our own listing would tell the same change again.
        return
    caller = f"{observation.caller.agent} {observation.caller.protocol}" if observation.caller else ""
    after = {tool.name: _digest(tool) for tool in tools}
    last, _ = ToolList.objects.get_or_create(server=server, caller=caller, defaults={"digests": after})
    before, details_before = last.digests, last.details or {}
    # Earlier releases neither stored nor report the details, so they are compared only where both sides have them.
    details = {name: digest for name, digest in details_before.items() if after.get(name) == before.get(name)}
    details |= {tool.name: tool.details_digest for tool in tools if tool.details_digest is not None}
    if (before, details_before) == (after, details):
        return
    last.digests, last.details = after, details
    last.save()
    names = {
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
        "changed": _differing(before, after) | _differing(details_before, details),
    }
    parts = [
        f"Tools {what}: {', '.join(sorted(found)[:_MOST_NAMED])}{' and more' * (len(found) > _MOST_NAMED)}."
        for what, found in names.items()
        if found
    ]
    if parts:
        _record(batch, server.pk, observation.at, " ".join(parts))


def _differing(before: dict[str, int], after: dict[str, int]) -> set[str]:
    return {name for name in before.keys() & after.keys() if before[name] != after[name]}


def _digest(tool: ToolInfo) -> int:
    return key_of(json.dumps([tool.description, tool.mode, parse(tool.input_schema or "{}")], sort_keys=True))


def _record(batch: Batch, server: int, at: datetime, message: str) -> bool:
    # During a rolling deploy, two versions answer in turn.
    if ServerChange.objects.filter(server=server, at__gte=at - _SAME_TIME, message=message).exists():
        return False
    ServerChange.objects.create(server_id=server, at=at, message=message)
    batch.server_changes.pop(server, None)
    lost = Task.objects.filter(ended_at__gte=at - _SAME_TIME, server=server, outcome=Outcome.LOST)
    batch.load(Q(pk__in=list(lost.values_list("pk", flat=True)[:_MOST_LOSSES])))
    for task in (tracked.task for tracked in batch.of_server(server)):
        if task.outcome == Outcome.LOST and task.ended_at and task.ended_at >= at - _SAME_TIME:
            task.note = _with_change(task.note, message)
    broadcast.after_commit()
    return True


def with_recent_change(batch: Batch, cause: str, server: int, at: datetime) -> str:
    if server not in batch.server_changes:
        latest = ServerChange.objects.filter(server=server).order_by("-at").values_list("at", "message")
        batch.server_changes[server] = list(latest[:_MOST_CHANGES])[::-1]
    recent = [message for changed_at, message in batch.server_changes[server] if abs(changed_at - at) <= _SAME_TIME]
    for message in recent[:2]:
        cause = _with_change(cause, message)
    return cause


def _with_change(cause: str, message: str) -> str:
    return f"{cause.removesuffix('.')}.{f' {AT_THAT_TIME}' * (AT_THAT_TIME not in cause)} {message}"
