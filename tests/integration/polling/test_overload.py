"""When Tasklens can't keep up, its own polls must not make that worse."""

import asyncio
import queue
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.common.batcher import Batcher
from tasks_bridge.models import Action, Heartbeat, Watch
from tasks_bridge.polling import claims
from tasks_bridge.polling.dispatcher import Dispatcher
from tasks_bridge.polling.server_queues import LONGEST_QUEUE, ServerQueues
from tests.support.story import Story


def claimed(now, room=None):
    return sorted(remote_task.wire_id.strip('"') for remote_task in claims.claim_polls(now, room or {}))


def test_a_queue_whose_jobs_wait_gets_only_what_it_can_soon_finish():
    sent, given_back = [], []

    async def send(job):
        sent.append(job)

    async def run_jobs():
        queues = ServerQueues(4, 1000, send, given_back.append)
        for server, waited in enumerate((0, 3, LONGEST_QUEUE + 1)):
            queues.claim([server] * 10)
            for _ in range(10):
                queues.add(server, server, time.monotonic() - waited)
        assert queues.room() == {0: 990, 1: 990, 2: 990}
        await asyncio.gather(*queues.runners)
        return queues.room()

    assert asyncio.run(run_jobs()) == {0: 1000, 1: 2 * 4 + 10, 2: 2 * 4}
    assert (sorted(sent), given_back) == ([0] * 10 + [1] * 10, [2] * 10)


@pytest.mark.parametrize(("room", "expected"), [(-1, []), (0, []), (2, ["a", "b"])])
def test_a_server_gets_its_most_overdue_polls_and_no_more_than_it_has_room_for(story, room, expected):
    for at, name in enumerate("abc"):
        story.create(name, at)
    assert claimed(story.at(60), {story.server.pk: room}) == expected


@pytest.mark.parametrize(
    ("journal", "is_left"),
    [
        ({"backlog": 5000, "current_at": 100}, True),
        ({"backlog": 5000, "current_at": 106}, False),
        ({"backlog": 0, "current_at": 100}, False),
        ({"backlog": 5000, "current_at": 100, "is_stopped": True}, False),
    ],
    ids=["behind", "past the agent's turn", "empty", "stopped"],
)
def test_an_agent_whose_poll_may_be_in_the_journal_is_not_polled_for(story, journal, is_left):
    for name in ("by its agent", "by us", "on an open page"):
        story.create(name, 98)
        recorder.record([story.sighting(100, name)])
    story.poll(101, "by us")
    Watch.objects.filter(task=story.task("on an open page")).update(needed_at=story.at(110))
    now, up_to = story.at(115), story.at(journal["current_at"])
    Heartbeat.objects.create(role="gateway", node="here", at=now, **{**journal, "current_at": up_to})
    assert claimed(now) == ["by its agent"] * (not is_left) + ["by us", "on an open page"]


def test_one_servers_backlog_holds_up_no_others_polls_or_cancels(story, monkeypatch):
    monkeypatch.setattr(claims, "BATCH", 4)
    other = Story("other", "other's bot")
    tasks = [*(story.create(f"t{at}", at) for at in range(9)), other.create("last", 20)]
    for at, task in enumerate(tasks):
        times = dict.fromkeys(("due_at", "created_at", "changed_at"), story.at(at))
        Action.objects.create(server=task.server, task=task, kind="cancel", actor="olga", **times)
    now, room = story.at(60), {story.server.pk: 2}
    assert claimed(now, room) == ["last", "t0", "t1"]
    assert sorted(action.task.task_id for action, _ in claims.claim_actions(now, room)) == ["last", "t0", "t1"]


@pytest.mark.parametrize(("ttl", "expected"), [(10, ["t"]), (119, ["t"]), (120, []), (None, [])])
def test_a_result_that_may_soon_expire_is_not_left_to_its_agent(story, ttl, expected):
    story.create(ttl=ttl)
    Heartbeat.objects.create(role="gateway", node="here", at=story.at(9), current_at=story.at(0), backlog=9)
    assert claimed(story.at(9)) == expected


def test_an_agent_is_polled_for_in_the_end_however_far_behind_recording_is(story):
    story.create()
    for seconds, expected in ((20, []), (40, ["t"])):
        Heartbeat.objects.create(role="gateway", node="here", at=story.at(seconds), current_at=story.at(0), backlog=9)
        assert claimed(story.at(seconds)) == expected


def test_no_poll_is_claimed_while_earlier_replies_wait_to_be_recorded(story):
    story.create()
    dispatcher, leased = Dispatcher(), Watch.objects.filter(leased_until__isnull=False)
    # The requests themselves would be recorded by another thread, which can't see this test's rows.
    dispatcher._start = lambda work: work.close()
    dispatcher._unrecorded_since = timezone.now() - timedelta(seconds=3)
    assert dispatcher.dispatch_due().polls
    assert not leased.exists()
    dispatcher._unrecorded_since = None
    dispatcher.dispatch_due()
    assert leased.exists()
    dispatcher._outbox.stop()


def test_routine_items_wait_for_others_but_hold_up_none():
    written = queue.Queue()
    batcher = Batcher("A test", written.put)
    batcher.put(["routine"], linger=600)
    with pytest.raises(queue.Empty):
        written.get(timeout=0.2)
    batcher.put(["awaited"])
    assert written.get(timeout=30) == ["routine", "awaited"]
    batcher.put(["last"], linger=600)
    batcher.stop(30)
    assert written.get_nowait() == ["last"]


def test_items_that_could_not_be_written_are_offered_again_before_later_ones():
    attempts = queue.Queue()

    def write(items):
        attempts.put(items.copy())
        if items == ["first"]:
            batcher.put(["second"], linger=600)
            raise OSError("The disk is full")

    batcher = Batcher("A test", write)
    batcher.put(["first"])
    assert [attempts.get(timeout=30) for _ in range(2)] == [["first"], ["first", "second"]]
    batcher.stop()
