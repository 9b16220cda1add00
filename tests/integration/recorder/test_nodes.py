"""What reaches the recorder from several nodes and workers comes in any order."""

import itertools

import msgspec
import pytest
from django.conf import settings
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.capture.observations import NotSent
from tasks_bridge.models import AuditEntry, Heartbeat, Parked, Watch
from tasks_bridge.polling.claims import claim_polls
from tasks_bridge.protocol import facts
from tests.support.agent import OLD
from tests.support.story import RESULT


@pytest.fixture
def two_nodes(story):
    story.caller = msgspec.structs.replace(story.caller, protocol=OLD, session="ours")
    for node in "ab":
        Heartbeat.objects.create(role="gateway", node=node, journal=node, at=story.at(-1), current_at=story.at(-1))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_a_result_is_kept_in_whatever_order_the_journals_are_read(story, two_nodes, order):
    life = [
        story.creation("1", created_at=story.at(0)),
        story.sighting(1, "1", status="completed", created_at=story.at(0)),
        story.observation(facts.ResultRead('"1"', RESULT), 2),
        story.observation(facts.SessionClosed(), 3),
    ]
    for index in order:
        recorder.record([life[index]])
    task = story.server.tasks.get()
    assert (task.tool, task.outcome, task.payload.result) == ("export", "succeeded", RESULT.json)


def test_an_early_result_does_not_go_to_another_sessions_task_with_that_id(story, two_nodes):
    theirs = story.create("1", created_at=story.at(0))
    story.caller = msgspec.structs.replace(story.caller, session="another")
    recorder.record([story.observation(facts.ResultRead('"1"', RESULT), 2)])
    assert story.caller.access not in Parked.objects.get().observation
    ours = story.create("1", 1, created_at=story.at(1))
    assert [task.payload.result for task in (theirs, ours)] == ["", RESULT.json]
    assert not Parked.objects.exists()


def test_an_early_cancel_is_audited_and_an_early_close_explains_the_loss(story, two_nodes):
    recorder.record([story.observation(facts.CancelReplied('"t"'), 1), story.observation(facts.SessionClosed(), 2)])
    assert (story.create().cancel, AuditEntry.objects.get().actor) == ("acknowledged", "agent:bot")
    assert "closed its session" in story.poll(3, failure=facts.Failure(facts.Trouble.SESSION_GONE, "gone")).note


def test_what_no_journal_explains_is_applied_as_on_one_node(story, two_nodes):
    story.create()
    story.caller = msgspec.structs.replace(story.caller, session="after reconnecting")
    recorder.record([story.observation(facts.ResultRead('"t"', RESULT), 2)])
    Heartbeat.objects.filter(node="a").update(current_at=timezone.now())
    assert not recorder.record_parked()
    Heartbeat.objects.update(current_at=timezone.now())
    assert recorder.record_parked()
    assert (story.task().payload.result, Parked.objects.count()) == (RESULT.json, 0)


def test_a_result_waits_for_a_node_that_is_gone_for_long(story, two_nodes):
    recorder.record([story.observation(facts.ResultRead('"t"', RESULT), 2)])
    Parked.objects.update(at=story.at(2))
    assert not recorder.record_parked()
    assert story.create().payload.result == RESULT.json


def test_a_lease_keeps_others_off_until_it_expires_and_a_late_reply_does_not_end_the_next(story):
    def claim(seconds):
        return [visit.task for visit in claim_polls(story.at(seconds), {})]

    task, later = story.create(), 11 + settings.LEASE.seconds
    assert (claim(10), claim(11), claim(later)) == ([task.pk], [], [task.pk])
    story.poll(12)
    recorder.record([story.observation(NotSent(), 13, task=task.pk)])
    assert claim(later + 1) == []
    story.poll(later + 1)
    assert Watch.objects.get().leased_until is None
