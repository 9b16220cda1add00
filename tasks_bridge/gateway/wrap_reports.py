"""Records what a `tasklens wrap` reports. Its own spool is the journal, so each entry is acknowledged once stored."""

import logging
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.utils import timezone

from tasks_bridge import audit, recorder
from tasks_bridge.access import STDIO, Access
from tasks_bridge.database import store_each
from tasks_bridge.gateway.drain import locked_position
from tasks_bridge.models import Agent, JournalCursor, Server
from tasks_bridge.observations import Caller, Observation
from tasks_bridge.protocol import jsontext, versions
from tasks_bridge.protocol.keeping import keep_name
from tasks_bridge.protocol.vetting import vetted
from tasks_bridge.rows import update_rows
from tasks_bridge.wrap import wire

logger = logging.getLogger(__name__)
_OLDEST = timedelta(days=365)


class Link(NamedTuple):
    """One process of a stdio server, which is to its tasks what a session is."""

    name: str
    server: int
    agent: int
    address: str


def record_report(link: Link, report: wire.Report) -> None:
    now, callers = timezone.now(), dict[tuple[str, str], Caller]()

    def on_our_clock(at: datetime) -> datetime:
        return now - min(max(report.sent_at - at, timedelta()), _OLDEST)

    def observation(body: bytes) -> Observation:
        entry = wire.decode_entry(body)
        if (speaking := (entry.protocol, entry.capabilities)) not in callers:
            callers[speaking] = _caller(link, *speaking)
        times = on_our_clock(entry.asked_at), on_our_clock(entry.at)
        return Observation(link.server, vetted(entry.fact), *times, callers[speaking])

    def store(entries: list[tuple[int, bytes]]) -> None:
        position = locked_position(link.name)
        if fresh := [(number, body) for number, body in entries if number > position]:
            recorder.record([observation(body) for _, body in fresh], may_park=False)
            update_rows(JournalCursor, {link.name: {"position": fresh[-1][0]}})

    failures: list[Exception] = []
    store_each([entry for entry in report.entries if entry[0] < 2**63], store, partial(_note, failures))
    if failures:
        detail = f"{len(failures):,} of the observations that its “tasklens wrap” reported couldn't be recorded."
        logger.error(detail, exc_info=failures[0])
        server, agent = Server.objects.get(pk=link.server), Agent.objects.get(pk=link.agent)
        audit.log(actor="tasklens", action="history.gap", server=server.name, target=f"agent:{agent}", detail=detail)


def _note(failures: list[Exception], entry: object, error: Exception) -> None:
    failures.append(error)


def _caller(link: Link, protocol: str, capabilities: str) -> Caller:
    version = keep_name(protocol) or versions.CORE_TASKS
    access = Access(
        STDIO + link.name, version=version, capabilities=jsontext.member(jsontext.parse(capabilities or "{}"))
    )
    return Caller(link.agent, version, link.name, access=access.seal(), address=link.address, is_wrapped=True)
