"""Backs off a credential's polls after any refusal, because our polls count against the agent's rate limit."""

from datetime import UTC, datetime

from django.db.models import Value
from django.db.models.functions import Coalesce, Greatest, Least

from tasks_bridge import schedule
from tasks_bridge.audit.fingerprints import fingerprint
from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import Server, Watch
from tasks_bridge.protocol.credentials import credential_in
from tasks_bridge.protocol.facts import Failure
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.storage.access import stored_access

# A refusal within this many seconds of our last pause shows that the pause was too short.
_STRIKE_WINDOW = 300
_MAX_CREDENTIALS = 1000


def backoff_until(server: Server, credential: str) -> datetime | None:
    limit = server.rate_limits.get(credential)
    return datetime.fromtimestamp(limit[0], UTC) if limit else None


def is_backing_off(server: Server, now: datetime) -> bool:
    return any(until > now.timestamp() for until, _ in server.rate_limits.values())


def refused(batch: Batch, observation: Observation, failure: Failure) -> None:
    server, now = batch.servers[observation.server], observation.at.timestamp()
    tracked = batch.tasks.get(observation.task or 0)
    holder = observation.caller or (tracked and tracked.watch)
    credential = holder.credential if holder else _stored_credential(server)
    recent = {name: limit for name, limit in server.rate_limits.items() if limit[0] > now - _STRIKE_WINDOW}
    until, strikes = recent.pop(credential, (0, 0))
    # Requests that were refused together are one strike.
    strikes += observation.asked_at.timestamp() >= until
    was_ours = not (observation.caller and observation.caller.agent)
    until = max(until, now + schedule.after_rate_limit(strikes, failure.retry_after, was_ours=was_ours))
    server.rate_limits = dict([*recent.items(), (credential, [until, strikes])][-_MAX_CREDENTIALS:])
    batch.after_save((server.pk, credential), lambda: _postpone(server, credential, datetime.fromtimestamp(until, UTC)))


def _stored_credential(server: Server) -> str:
    """Returns the fingerprint of the server's stored credential, which an agent may be using too."""
    headers = stored_access(server.address, server.bearer).headers if server.address else {}
    return fingerprint(credential_in(tuple((name.lower(), value) for name, value in headers.items())))


def _postpone(server: Server, credential: str, until: datetime) -> None:
    waiting = Watch.objects.filter(server=server, credential=credential, leased_until=None, doubt_at=None)
    latest = Least(Value(until), Coalesce("needed_at", Value(until)))
    waiting.filter(poll_at__lt=until).update(poll_at=Greatest("poll_at", latest))
