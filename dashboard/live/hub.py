"""One per web process: hears that something changed, renders each region in use, and wakes its sockets."""

import asyncio
import contextlib
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from channels.layers import get_channel_layer
from django.http import Http404
from django.utils import timezone

from dashboard.live.regions import Fragments, Region
from tasks_bridge.broadcast import GROUP
from tasks_bridge.database import UNAVAILABLE, reconnect

logger = logging.getLogger(__name__)

# Regions with a gap up to this are what an operator is watching. The others are counts and charts.
_URGENT = 0.15
# One that takes this many seconds, such as a search that no index helps, mustn't hold up the rest.
_HEAVY = 0.3
_LONGEST_PAUSE = 3
_PREPARED_LASTS = 2.0
_OVERDUE = 4
_REJOIN_EVERY = 3600


@dataclass
class Lane:
    """A thread. However many feeds it renders, each waits `thrift` times as long as rendering them all takes."""

    thrift: float
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "live pages"))
    costs: dict["Feed", float] = field(default_factory=dict)


class Lanes(NamedTuple):
    urgent: Lane
    ordinary: Lane
    heavy: Lane


def _are_same(one: Fragments, other: Fragments) -> bool:
    """Equal dictionaries may still hold their rows in another order."""
    return one == other and all(list(rows) == list(other[key]) for key, rows in one.items() if isinstance(rows, dict))


class Feed:
    """A region's latest rendering, for as long as any page shows it."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.fragments: Fragments = {}
        self.failing = False
        self.true_at = timezone.now()
        self.listeners: set[asyncio.Event] = set()
        self.outdated = asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self._prepared: tuple[object, ...] = ()
        self._prepared_at = -math.inf

    async def keep_fresh(self, lanes: Lanes) -> None:
        usual, took = lanes.urgent if self.region.gap <= _URGENT else lanes.ordinary, 0.0
        try:
            while True:
                started, lane = time.monotonic(), lanes.heavy if took > _HEAVY else usual
                cpu, took = await self._refresh(lane)
                usual.costs[self] = cpu if took <= _HEAVY else 0
                pause = min(lane.thrift * max(sum(lane.costs.values()), took), _LONGEST_PAUSE)
                pause = max(self.region.gap, pause)
                await asyncio.sleep(1 if self.failing else pause - min(time.monotonic() - started, pause / 2))
                # What was prepared before the last change may not cover it.
                is_settled = not self._prepared or self._prepared_at >= started
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0 if self.failing else self.region.refresh if is_settled else 1):
                        await self.outdated.wait()
        finally:
            usual.costs.pop(self, None)

    async def _refresh(self, lane: Lane) -> tuple[float, float]:
        self.outdated.clear()
        loop = asyncio.get_running_loop()
        # A database that hangs gives no error, and the page would pass for live.
        overdue = loop.call_later(_OVERDUE, self._publish, None)
        try:
            fragments, cpu, took = await loop.run_in_executor(lane.thread, self._render)
        finally:
            overdue.cancel()
        self._publish(fragments)
        return cpu, took

    def _publish(self, fragments: Fragments | None) -> None:
        if (fragments is None) != self.failing or (fragments and not _are_same(fragments, self.fragments)):
            self.failing, self.fragments = fragments is None, fragments or self.fragments
            for listener in self.listeners:
                listener.set()
        if fragments is not None:
            self.true_at = timezone.now()

    def _render(self) -> tuple[Fragments | None, float, float]:
        """With the CPU seconds and the seconds that it took."""
        started, cpu = time.monotonic(), time.thread_time()
        try:
            if started - self._prepared_at > _PREPARED_LASTS:
                self._prepared, self._prepared_at = self.region.prepared(), started
            return self.region.fragments(self._prepared), time.thread_time() - cpu, time.monotonic() - started
        except Exception as error:
            if not self.failing and not isinstance(error, (Http404, *UNAVAILABLE)):
                logger.exception("Couldn't render a live region")
            reconnect()
            return None, 0, 0


class Hub:
    def __init__(self) -> None:
        self._feeds: dict[Region, Feed] = {}
        self._lanes = Lanes(Lane(thrift=1.5), Lane(thrift=6), Lane(thrift=6))
        self._listening: asyncio.Task[None] | None = None

    def subscribe(self, region: Region, listener: asyncio.Event) -> Feed:
        if self._listening is None:
            self._listening = asyncio.create_task(self._listen())
        feed = self._feeds.get(region)
        if feed is None:
            feed = self._feeds[region] = Feed(region)
            feed.task = asyncio.create_task(feed.keep_fresh(self._lanes))
        feed.listeners.add(listener)
        return feed

    def unsubscribe(self, feed: Feed, listener: asyncio.Event) -> None:
        feed.listeners.discard(listener)
        if not feed.listeners and feed.task:
            feed.task.cancel()
            del self._feeds[feed.region]

    async def _listen(self) -> None:
        layer = get_channel_layer()
        assert layer
        while True:
            try:
                channel = await layer.new_channel()
                # Group membership expires, so it is renewed.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_REJOIN_EVERY):
                        await layer.group_add(GROUP, channel)
                        while await layer.receive(channel):
                            for feed in self._feeds.values():
                                feed.outdated.set()
                await layer.group_discard(GROUP, channel)
            except Exception as error:
                logger.warning("Can't hear of changes, so pages update on their timers: %s", error)
                await asyncio.sleep(2)


hub = Hub()
