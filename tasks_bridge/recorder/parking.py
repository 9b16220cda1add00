"""With several web nodes, a message about a task can arrive before its creation, which is in another node's journal.

A reading names its task well enough to stand alone. A result or a cancel doesn't, so it waits here.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec
from django.db.models import Max, Q
from django.utils import timezone

from tasks_bridge.capture import observations
from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import Heartbeat, Parked
from tasks_bridge.protocol import facts
from tasks_bridge.recorder import identity
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.storage.rows import fetch

# While a node is gone, an observation that may be about a known task waits this long. Others wait for the node.
LONGEST_WAIT = timedelta(minutes=15)
_NEEDS_ITS_TASK = (facts.ResultRead, facts.CancelReplied, facts.InputAsked, facts.InputAnswered)


def journals_read_up_to() -> list[datetime]:
    unfinished = Heartbeat.objects.exclude(journal="").exclude(is_stopped=True, backlog=0).exclude(current_at=None)
    return [at for _, at in unfinished.values_list("journal").annotate(Max("current_at"))]


def _lacks_its_task(batch: Batch, observation: Observation) -> bool:
    fact, scope = observation.fact, identity.scope_of(observation)
    if not (observation.caller and isinstance(fact, _NEEDS_ITS_TASK) and fact.wire_id):
        return False
    return all(t.task.scope != scope for t in identity.namesakes(batch, observation.server, fact.wire_id))


def park_if_early(batch: Batch, observation: Observation) -> bool:
    """Returns True if it can't be applied now. The end of a session is applied now, and again to its late tasks."""
    is_early, caller = _lacks_its_task(batch, observation), observation.caller
    if not caller or not (is_early or isinstance(observation.fact, facts.SessionClosed)):
        return False
    batch.journals = read_up_to = journals_read_up_to() if batch.journals is None else batch.journals
    if len(read_up_to) < 2 or min(read_up_to) >= observation.at:
        return False
    kept = msgspec.structs.replace(observation, caller=msgspec.structs.replace(caller, access=""))
    text = observations.encode(kept).decode()
    parked = Parked(server_id=observation.server, scope=caller.scope, at=timezone.now(), observation=text)
    if isinstance(fact := observation.fact, facts.TaskFact):
        parked.has_namesake = bool(identity.namesakes(batch, observation.server, fact.wire_id))
    parked.save()
    return is_early


def joining(batch: Batch, applied: Sequence[Observation]) -> Iterator[Observation]:
    """Yields the observations that waited for the tasks that have just been created."""
    scopes = {identity.scope_of(o) for o in applied if isinstance(o.fact, facts.Created)}
    if not scopes or not fetch(f"SELECT 1 FROM {Parked._meta.db_table} LIMIT 1"):
        return
    for parked in Parked.objects.filter(scope__in=scopes, server__in=batch.servers).order_by("pk"):
        observation = observations.decode(parked.observation)
        if not _lacks_its_task(batch, observation):
            yield observation
            if not isinstance(observation.fact, facts.SessionClosed):
                parked.delete()


def done_waiting() -> list[int]:
    if not Parked.objects.exists():
        return []
    now = timezone.now()
    due = Q(at__lte=min(journals_read_up_to(), default=now)) | Q(at__lte=now - LONGEST_WAIT, has_namesake=True)
    return list(Parked.objects.filter(due).order_by("pk").values_list("pk", flat=True)[:1000])
