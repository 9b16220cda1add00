"""Observations in any order give the true state."""

import itertools
import random
from collections import Counter

import pytest
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.models import Tally, Task, TaskEvent
from tasks_bridge.periods import PERIODS
from tasks_bridge.protocol import facts
from tasks_bridge.statistics import statistics
from tests.support.story import RESULT

GONE = facts.Failure(facts.Trouble.NOT_FOUND, "Task not found")


@pytest.mark.parametrize("together", [True, False])
def test_no_order_or_repetition_moves_a_task_backwards(story, together):
    for number, order in enumerate(itertools.permutations(range(4))):
        name, born = f"t{number}", {"created_at": story.at(0)}
        told = [
            story.creation(name, **born),
            story.sighting(1, name, message="step 1", **born),
            story.sighting(2, name, status="input_required", **born),
            story.sighting(3, name, message="step 3", **born),
        ]
        arriving = [told[index] for index in order] * 2
        for batch in [arriving] if together else [[one] for one in arriving]:
            recorder.record(batch)
        (task,) = Task.objects.filter(task_id=name)
        assert (task.status, task.status_message, task.tool, task.changed_at) == (
            "working",
            "step 3",
            "export",
            story.at(3),
        )
        assert task.created_at == story.at(0)


def test_a_slow_reply_and_a_repeated_notification_are_ignored(story):
    story.create()
    recorder.record([story.sighting(3, asked=2, message="new", updated_at=story.at(2))])
    recorder.record([story.sighting(5, asked=1, message="old")])
    recorder.record([story.sighting(6, route=facts.Route.PUSHED, message="old", updated_at=story.at(1))])
    assert story.task().status_message == "new"
    # A server whose clock was set back is still believed when we ask it afresh.
    assert story.poll(7, message="newer", updated_at=story.at(-500)).status_message == "newer"


def test_the_first_terminal_status_stands_and_a_contradiction_is_one_event(story):
    story.create()
    recorder.record([story.sighting(2, status="cancelled"), story.sighting(3, asked=1)])
    assert not TaskEvent.objects.filter(kind="contradiction").exists()
    recorder.record([story.sighting(at, status="completed", result=RESULT) for at in (4, 5)])
    task = story.task()
    assert (task.status, task.outcome, task.payload.result) == ("cancelled", "cancelled", "")
    assert task.events.filter(kind="contradiction").count() == 1


def test_an_old_reading_does_not_revive_a_lost_task(story):
    story.create()
    story.poll(2, failure=GONE), story.poll(4, failure=GONE)
    recorder.record([story.sighting(5, asked=1)])
    assert story.task().outcome == "lost"


def test_a_poll_that_finds_the_ids_next_owner_loses_the_task(story):
    story.create(created_at=story.at(0))
    story.poll(2, created_at=story.at(0))
    task = story.poll(4, status="completed", result=RESULT, created_at=story.at(3))
    assert (task.outcome, task.status, task.payload.result) == ("lost", "working", "")


def test_a_server_that_gives_the_present_as_created_at_keeps_its_task(story):
    story.create(created_at=story.at(0))
    assert [story.poll(at, created_at=story.at(at)).outcome for at in (2, 4, 6)] == ["", "", ""]


def test_a_task_that_ended_while_we_were_away_gets_the_servers_duration(story):
    story.create()
    theirs = {"created_at": story.at(9000), "updated_at": story.at(9012)}
    assert story.poll(900, status="completed", result=RESULT, **theirs).duration == 12


def test_one_bad_observation_stops_no_other(story):
    rejected = []
    broken = story.observation(facts.Created("not json", "birth", facts.Call(), facts.Snapshot()), 0)
    recorder.record_each([story.creation("a"), broken, story.creation("b")], lambda index, _: rejected.append(index))
    assert (rejected, sorted(Task.objects.values_list("task_id", flat=True))) == ([1], ["a", "b"])


def test_the_number_of_queries_does_not_grow_with_the_batch(story, django_assert_max_num_queries):
    names = [f"t{number}" for number in range(400)]
    recorder.record([story.creation(name) for name in names])
    with django_assert_max_num_queries(12):
        recorder.record([story.sighting(1, name) for name in names])
    with django_assert_max_num_queries(35):
        recorder.record([story.sighting(2, name, status="completed", result=RESULT) for name in names])


def test_tallies_and_rollups_always_agree_with_the_tasks(story):
    chance = random.Random(7)
    for number in range(60):
        name, at = f"t{number}", chance.uniform(200, 3000)
        story.create(name, at, tool=chance.choice("abc"))
        fate = chance.randrange(4)
        if fate >= 2:
            story.poll(at + 1, name, failure=GONE), story.poll(at + 3, name, failure=GONE)
        if fate % 2:
            status = chance.choice(["completed", "failed", "cancelled", "queued"])
            recorder.record([story.sighting(at + chance.uniform(4, 40), name, status=status, result=RESULT)])
    kind = ("tool", "status", "outcome")
    assert {row[:-1]: row[-1] for row in Tally.objects.exclude(count=0).values_list(*kind, "count")} == Counter(
        Task.objects.values_list(*kind)
    )
    overall = statistics(PERIODS["24h"], timezone.now()).overall
    assert +Counter(overall.outcomes) == Counter(Task.objects.exclude(outcome="").values_list("outcome", flat=True))
    assert overall.p95 == pytest.approx(
        max(Task.objects.filter(outcome="succeeded").values_list("duration", flat=True)), rel=0.1
    )
