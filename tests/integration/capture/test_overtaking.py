"""A server that floods the journal holds up no other, and each server's entries are recorded once and in order."""

import contextlib
import random
from collections import defaultdict

import pytest
from django.db import OperationalError

from tasks_bridge import recorder
from tasks_bridge.capture import journal as journal_module
from tasks_bridge.capture.journal import Journal
from tasks_bridge.capture.observations import NO_SERVER, Observation, encode
from tasks_bridge.ingest.gateway_journal import drain_all, drain_once
from tasks_bridge.ingest.overtaking import Overtaking
from tasks_bridge.models import JournalCursor, TaskEvent
from tasks_bridge.protocol import facts
from tests.support.story import Story

BATCH = 20


@pytest.fixture
def journal(monkeypatch):
    monkeypatch.setattr(journal_module, "_BATCH_ENTRIES", BATCH)
    yield (journal := Journal(None))
    journal.close()


def logs(story, count, at=1):
    return [encode(story.observation(facts.Logged('"t"', f"line {number}"), at)) for number in range(count)]


def test_another_servers_task_is_recorded_before_the_flood_is(story, journal):
    story.create()
    calm = Story("calm", "calm's bot")
    journal.append("run", [*logs(story, 5 * BATCH), encode(calm.creation(at=2)), b"{", *logs(calm, 2, at=3)])

    drained = drain_once(journal, Overtaking())
    assert (calm.task().events.count(), story.task().events.count()) == (3, 1 + BATCH)
    assert drained.up_to == story.at(1)
    assert journal.entries_set_aside() == []

    drain_all(journal)
    assert TaskEvent.objects.filter(task=calm.task()).count() == 3
    assert [body for _, _, body in journal.entries_set_aside()] == [b"{"]
    assert JournalCursor.objects.get().ahead == {}


@pytest.mark.parametrize("seed", range(6))
def test_each_servers_entries_are_recorded_once_and_in_order(story, journal, monkeypatch, seed):
    """Two drainers share the journal, and either may fail or be replaced at any time."""
    chance, written, recorded = random.Random(seed), defaultdict(list), defaultdict(list)
    drainers, failure_rate = [Overtaking(), Overtaking()], 0.15

    def record(observations, may_park):
        if chance.random() < failure_rate:
            raise OperationalError
        for observation in observations:
            recorded[observation.server].append(observation.task)

    monkeypatch.setattr(recorder, "record", record)
    was_overtaken = False
    for _ in range(25):
        flooding = chance.randrange(1, 4)
        for _ in range(chance.randrange(3 * BATCH)):
            server = flooding if chance.random() < 0.8 else chance.randrange(NO_SERVER, 6)
            written[server].append(number := len(written[server]) + 1)
            observation = Observation(server, facts.SessionHeld(), story.start, story.start, task=number)
            journal.append(chance.choice(["a run", "another"]), [encode(observation)])
        if chance.random() < 0.1:
            drainers[0] = Overtaking()
        with contextlib.suppress(OperationalError):
            drain_once(journal, chance.choice(drainers))
        was_overtaken |= any(cursor.ahead for cursor in JournalCursor.objects.all())
    failure_rate = 0
    drain_all(journal)
    assert (recorded, was_overtaken) == (written, True)
