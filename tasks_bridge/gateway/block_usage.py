"""Reads the blocks that are in force, and how much of their limits is in use on all nodes."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import starmap
from typing import Any, NamedTuple

from django.utils import timezone

from tasks_bridge import models
from tasks_bridge.protocol.blocking import Usage

_MINUTE = timedelta(minutes=1)
# With more limits than this, it pays to learn first which of them are in use at all.
_MOST_COUNTED_BLINDLY = 4


class BlockUsage(NamedTuple):
    # This maps the birth of each live task or call to its holder. A task has none.
    live: dict[str, str]
    in_last_minute: int

    def without(self, holder: str) -> Usage:
        """A holder counts its own calls, and knows sooner when they end."""
        return Usage(frozenset(birth for birth, its in self.live.items() if its != holder), self.in_last_minute)


def described(block: models.Block) -> dict[str, Any]:
    """Returns the fields of a protocol.blocking.Block."""
    fields = {name: getattr(block, name) for name in ("id", "reason", "server", "tool", "max_live", "per_minute")}
    return {**fields, "agent": block.agent_id, "ends_at": block.ends_at and block.ends_at.timestamp()}


def usage_by_block(blocks: Iterable[models.Block]) -> dict[int, BlockUsage]:
    """Leaves out the blocks that have no limit."""
    limited, since = [block for block in blocks if block.max_live or block.per_minute], timezone.now() - _MINUTE
    if len(limited) <= _MOST_COUNTED_BLINDLY:
        return {block.pk: _usage_of(block, since) for block in limited}
    live = models.Tally.objects.filter(outcome="", count__gt=0)
    recent = models.Task.objects.filter(created_at__gte=since)
    recent = recent if any(block.per_minute for block in limited) else recent.none()
    active = {each for rows in (live, recent) for each in rows.values_list("agent", "server__name", "tool").distinct()}
    return {
        block.pk: _usage_of(block, since) if any(starmap(block.selects, active)) else BlockUsage({}, 0)
        for block in limited
    }


def _usage_of(block: models.Block, since: datetime) -> BlockUsage:
    tasks, live, recent = models.Task.objects.filter(block.selection), {}, 0
    if block.max_live:
        # A call that waits for its agent's input has no request open, so its holder doesn't count it.
        rows = tasks.filter(outcome="").values_list("pk", "birth", "watch__holder", "watch__retry_key")
        live = {birth or str(pk): "" if asks else holder for pk, birth, holder, asks in rows[: 2 * block.max_live]}
    if block.per_minute:
        recent = tasks.filter(created_at__gte=max(since, block.created_at))[: block.per_minute].count()
    return BlockUsage(live, recent)
