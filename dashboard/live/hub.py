"""One per web process: hears that something changed, renders each region in use, and wakes its sockets."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from channels.layers import get_channel_layer
from django.http import Http404
from django.utils import timezone

from dashboard.live.regions import Fragments, Region
from tasks_bridge.broadcast import GROUP
from tasks_bridge.database import UNAVAILABLE, reconnect

logger = logging.getLogger(__name__)

# However costly a region is, rendering it takes at most one part in this many of a thread's time.
_THRIFT = 5
_OVERDUE = 4
_REJOIN_EVERY = 3600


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

    async def keep_fresh(self, threads: ThreadPoolExecutor) -> None:
        while True:
            self.outdated.clear()
            loop = asyncio.get_running_loop()
            # A database that hangs gives no error, and the page would pass for live.
            overdue = loop.call_later(_OVERDUE, self._publish, None)
            try:
                fragments, cost = await loop.run_in_executor(threads, self._render)
            finally:
                overdue.cancel()
            self._publish(fragments)
            await asyncio.sleep(1 if self.failing else max(self.region.gap, min(cost * _THRIFT, _OVERDUE)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if self.failing else self.region.refresh):
                    await self.outdated.wait()

    def _publish(self, fragments: Fragments | None) -> None:
        if (fragments is None) != self.failing or (fragments and fragments != self.fragments):
            self.failing, self.fragments = fragments is None, fragments or self.fragments
            for listener in self.listeners:
                listener.set()
        if fragments is not None:
            self.true_at = timezone.now()

    def _render(self) -> tuple[Fragments | None, float]:
        started = time.monotonic()
        try:
            return self.region.fragments(), time.monotonic() - started
        except Exception as error:
            if not self.failing and not isinstance(error, (Http404, *UNAVAILABLE)):
                logger.exception("Couldn't render a live region")
            reconnect()
            return None, 0


class Hub:
    def __init__(self) -> None:
        self._feeds: dict[Region, Feed] = {}
        self._threads = ThreadPoolExecutor(2, "live pages")
        self._listening: asyncio.Task[None] | None = None

    def subscribe(self, region: Region, listener: asyncio.Event) -> Feed:
        if self._listening is None:
            self._listening = asyncio.create_task(self._listen())
        feed = self._feeds.get(region)
        if feed is None:
            feed = self._feeds[region] = Feed(region)
            feed.task = asyncio.create_task(feed.keep_fresh(self._threads))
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
