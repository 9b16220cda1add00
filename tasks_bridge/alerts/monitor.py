"""Watches the servers and Tasklens itself, and sends what is due. It runs in every web and worker process."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.utils import timezone

from tasks_bridge.alerts import outbox
from tasks_bridge.alerts.incidents import close_incident, open_incident
from tasks_bridge.alerts.messages import Item, Message
from tasks_bridge.alerts.server_alerts import watch_servers
from tasks_bridge.common.formatting import span
from tasks_bridge.common.node import node
from tasks_bridge.common.threads import PeriodicThread, start_thread
from tasks_bridge.health.staleness import StalenessWarning, disk_warnings, staleness_warnings
from tasks_bridge.models import Incident, Receiver, Topic
from tasks_bridge.models.allowed_servers import ALL_SERVERS
from tasks_bridge.storage.transactions import UNAVAILABLE, reconnect, writing

logger = logging.getLogger(__name__)

EVERY = 2.0
_TASKLENS, _DISK = 0, -1
# A disk near the mark goes back and forth over it.
_DISK_CALM_FOR = timedelta(minutes=10)


class Monitor:
    def __init__(self) -> None:
        self._receivers: list[Receiver] = []
        self._is_stale, self._changed_at = False, timezone.now()
        self._checked_at = self._disk_low_at = timezone.now()
        # `check_database` notes how long `_checked_at` has stood still.
        self._seen_checked_at: datetime | None = None
        self._waited = timedelta()
        # These receivers have been told that the database is away.
        self._notified: set[int] = set()

    def try_to_check(self) -> None:
        try:
            self.check(timezone.now())
        except UNAVAILABLE:
            reconnect()
        except Exception:
            logger.exception("Couldn't check for alerts to send")
            self._checked_at = timezone.now()
            reconnect()

    def check_database(self) -> None:
        """This needs a thread of its own, because a database that hangs holds up `check`, and gives no error."""
        # Rounds are counted, and not the clock, so that a machine that slept doesn't blame its database.
        last_seen, self._seen_checked_at = self._seen_checked_at, self._checked_at
        self._waited = self._waited + timedelta(seconds=EVERY) if self._checked_at == last_seen else timedelta()
        if self._waited >= settings.ALERT_GRACE:
            self._report_database()

    def check(self, now: datetime) -> None:
        self._receivers = list(Receiver.objects.all())
        if self._receivers:
            incidents = dict(Incident.objects.values_list("subject", "since"))
            if self._notified:
                open_incident(_TASKLENS, self._checked_at)
                # The time is set first, or `check_database` could notify the receivers again.
                self._checked_at = now
                self._notified, self._is_stale = set(), True
            self._watch_tasklens(incidents.pop(_TASKLENS, None), now)
            self._watch_disks(_DISK in incidents, now)
            watch_servers({pk: since for pk, since in incidents.items() if pk != _DISK}, now)
            outbox.deliver_due(self._receivers, now)
        self._checked_at = now

    def _watch_tasklens(self, announced_since: datetime | None, now: datetime) -> None:
        found = staleness_warnings(ALL_SERVERS, now)
        if bool(found) != self._is_stale:
            self._is_stale, self._changed_at = bool(found), now
        if found and not announced_since and now - self._changed_at >= settings.ALERT_GRACE:
            with writing():
                if open_incident(_TASKLENS, min(each.since or self._changed_at for each in found)):
                    outbox.announce(_behind(found, now))
        elif announced_since and not found and now - self._changed_at >= settings.ALERT_GRACE / 4:
            why = f"It was behind for {span((now - announced_since).total_seconds())}."
            items = [Item("Tasklens", why, now, "/system")]
            with writing():
                if close_incident(_TASKLENS):
                    outbox.announce(Message("tasklens.caught_up", "Tasklens has caught up", now, "/system", items, 1))

    def _watch_disks(self, is_announced: bool, now: datetime) -> None:
        if found := disk_warnings(now):
            self._disk_low_at, items = now, [Item("Tasklens", each.words, None, "/admin") for each in found]
        if found and not is_announced:
            with writing():
                if open_incident(_DISK, now):
                    outbox.announce(
                        Message("tasklens.disk_low", "Tasklens is short of disk", now, "/admin", items, len(items))
                    )
        elif is_announced and now - self._disk_low_at > _DISK_CALM_FOR:
            items = [Item("Tasklens", "Its disks have room again.", now, "/admin")]
            with writing():
                if close_incident(_DISK):
                    outbox.announce(Message("tasklens.disk_freed", "Tasklens has disk again", now, "/admin", items, 1))

    def _report_database(self) -> None:
        """Nothing can be stored, so the alert goes straight to the receivers that were last known."""
        cause = "It can't use its database. Agents are still served, but no task is polled and no rule runs."
        message, key = (
            _behind([StalenessWarning("database", cause, self._checked_at)], timezone.now()),
            str(uuid.uuid4()),
        )
        for receiver in self._receivers:
            if receiver.pk not in self._notified and outbox.is_subscribed(receiver, Topic.TASKLENS):
                self._notified.add(receiver.pk)
                start_thread("database alert", partial(self._notify, receiver, key, message))

    def _notify(self, receiver: Receiver, key: str, message: Message) -> None:
        if outbox.attempt(receiver, key, message):
            time.sleep(settings.ALERT_GRACE.total_seconds())
            self._notified.discard(receiver.pk)


def _behind(found: list[StalenessWarning], now: datetime) -> Message:
    items = [Item("Tasklens", each.words, each.since, "/system") for each in found]
    return Message("tasklens.behind", "Tasklens is behind", now, "/system", items, len(items))


@contextmanager
def watching(*, reports_database: bool) -> Iterator[None]:
    monitor = Monitor()
    threads = [PeriodicThread("alerts", monitor.try_to_check, EVERY, wake=node.alert_stored)]
    if reports_database:
        threads.append(PeriodicThread("database alerts", monitor.check_database, EVERY))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for thread in threads:
            thread.stop()
