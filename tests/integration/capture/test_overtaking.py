"""A server that floods the journal holds up no other, and each server's entries are recorded once and in order."""

import contextlib
import random
from collections import defaultdict

import msgspec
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
    monkeypatch.setattr(journal_module, "BATCH_ENTRIES", BATCH)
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


def test_a_burst_of_its_own_leaves_a_server_late_only_for_that_batch(story, journal):
    story.create()
    (calm := Story("calm", "calm's bot")).create()
    journal.append("run", [*logs(calm, BATCH // 2), *logs(story, 8 * BATCH), encode(calm.creation("next"))])
    overtaking = Overtaking()
    drain_once(journal, overtaking)
    journal.append("run", [encode(calm.creation("last"))])
    drain_once(journal, overtaking)
    assert [task.task_id for task in calm.server.tasks.order_by("pk")] == ["t", "next", "last"]


def test_a_few_large_entries_make_a_server_busy_too(story, journal):
    calm = Story("calm", "calm's bot")
    for number in range(4):
        large = story.creation(f"large {number}", arguments={"text": "x" * 1_000_000})
        journal.append(
            "run", [encode(large), *(encode(calm.creation(f"{number} {each}")) for each in range(BATCH - 1))]
        )
    drain_once(journal, Overtaking())
    assert (story.server.tasks.count(), calm.server.tasks.count()) == (1, 4 * (BATCH - 1))


def test_an_entry_that_cannot_be_recorded_is_set_aside_only_in_its_turn(story, journal):
    story.create()
    calm, overtaking = Story("calm", "calm's bot"), Overtaking()
    unknown_server = msgspec.structs.replace(calm.creation("bad"), server=999)
    journal.append("run", [*logs(story, 2 * BATCH), encode(unknown_server), *logs(story, 3 * BATCH)])
    journal.append("run", [encode(calm.creation())])
    for set_aside in (0, 0, 1):
        drain_once(journal, overtaking)
        assert (len(journal.entries_set_aside()), calm.server.tasks.count()) == (set_aside, set_aside)


def test_an_agents_last_traffic_does_not_go_back_when_the_flood_is_recorded(story, journal):
    story.create()
    (calm := Story("calm", "calm's bot")).caller = story.caller
    journal.append("run", [*logs(story, 3 * BATCH), encode(calm.creation(at=600))])
    drain_once(journal, Overtaking())
    drain_all(journal)
    story.agent.refresh_from_db()
    assert story.agent.seen_at == calm.at(600)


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
