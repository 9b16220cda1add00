"""Asking about a sidecar's task through another replica, once the usual one is gone."""

import asyncio
import json

import msgspec
import pytest
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.actions.authorisation import Actor
from tasks_bridge.actions.tasks import cancel_task
from tasks_bridge.capture.observations import Caller
from tasks_bridge.capture.reporting import wire
from tasks_bridge.client import routing, task_requests
from tasks_bridge.models import Watch
from tasks_bridge.polling import claims
from tasks_bridge.polling.send_actions import send_action
from tasks_bridge.protocol import facts
from tasks_bridge.storage.access import SIDECAR, Access
from tests.support.agent import NEW

CREATED_AT = timezone.now()
NOT_FOUND = facts.Failure(facts.Trouble.NOT_FOUND, "Task not found")


@pytest.fixture
def replicas(monkeypatch):
    """`live` has each connected replica's failure or, if its server has another task of that id, its time."""
    live, asked = {}, []

    async def ask(link, request_id, body):
        if link not in live:
            raise routing.NotConnected
        asked.append((link, json.loads(body)["method"]))
        status = "cancelled" if (link, "tasks/cancel") in asked else "working"
        if isinstance(live[link], facts.Failure):
            return wire.pack(wire.Posted(failure=live[link])), True
        task = {"taskId": "t", "status": status, "createdAt": (live[link] or CREATED_AT).isoformat()}
        return wire.pack(wire.Posted(json.dumps({"id": 1, "result": task}).encode())), True

    monkeypatch.setattr(routing, "ask", ask)
    return live, asked


def through(story, replica, observation, identity="ann", session=""):
    access = Access(f"{SIDECAR}{replica}/{identity}", version=NEW).seal()
    caller = Caller(story.agent.pk, NEW, session, identity, access, by_sidecar=True)
    recorder.record([msgspec.structs.replace(observation, caller=caller)])


def seen_by(story, first, *others):
    through(story, first, story.creation(created_at=CREATED_AT))
    for at, replica in enumerate(others, 1):
        through(story, replica, story.sighting(at, created_at=CREATED_AT))


def poll():
    Watch.objects.update(poll_at=(now := timezone.now()))
    (remote_task,) = claims.claim_polls(now, {})
    recorder.record(asyncio.run(task_requests.poll(None, remote_task)))


def cancel(story):
    async def send(claimed):
        return [each async for observations in send_action(None, *claimed) for each in observations]

    cancel_task(Actor("olga", "operator"), story.task(), "it hangs")
    (claimed,) = claims.claim_actions(timezone.now(), {})
    recorder.record(asyncio.run(send(claimed)))


@pytest.mark.parametrize("is_creation_late", [False, True])
def test_a_poll_and_a_cancel_go_through_a_live_replica_that_has_seen_the_task(story, replicas, is_creation_late):
    live, asked = replicas
    live |= {"b": None, "stranger": None}
    if is_creation_late:
        through(story, "b", story.sighting(1, created_at=CREATED_AT))
    seen_by(story, "a", *() if is_creation_late else ("b", "c"))
    poll()
    assert Watch.objects.get().failures == 0
    cancel(story)
    assert (story.task().outcome, story.task().cancel) == ("cancelled", "confirmed")
    assert asked == [("b", "tasks/get"), ("b", "tasks/cancel"), ("b", "tasks/get")]


@pytest.mark.parametrize("failure", [None, facts.Failure(facts.Trouble.DOWN, "HTTP 504", may_have_arrived=True)])
def test_a_request_that_may_have_reached_the_server_is_not_repeated(story, replicas, failure):
    live, asked = replicas
    live |= {"a": failure, "b": None}
    seen_by(story, "a", "b")
    poll()
    assert asked == [("a", "tasks/get")]


@pytest.mark.parametrize(
    ("who", "reading"),
    [
        ({"session": "another"}, {"created_at": CREATED_AT}),
        ({}, {"created_at": CREATED_AT, "route": facts.Route.LISTED}),
        ({}, {"created_at": CREATED_AT.replace(year=2020)}),
        ({}, {}),
    ],
)
def test_a_replica_that_may_have_another_caller_or_task_is_not_asked(story, replicas, who, reading):
    live, asked = replicas
    live["b"] = None
    seen_by(story, "a")
    through(story, "b", story.sighting(1, **reading), **who)
    cancel(story)
    assert asked == []
    assert "Its sidecar isn't connected" in story.task().actions.get().detail


def test_the_replicas_of_an_earlier_caller_are_forgotten(story):
    seen_by(story, "a", "b")
    through(story, "c", story.sighting(2, created_at=CREATED_AT), identity="bob")
    assert Watch.objects.get().replicas == [f"{SIDECAR}c/bob"]


@pytest.mark.parametrize("knows", [NOT_FOUND, CREATED_AT.replace(year=2020)])
def test_a_replica_that_has_forgotten_the_task_neither_gets_its_cancel_nor_loses_it(story, replicas, knows):
    live, asked = replicas
    live["b"] = knows
    seen_by(story, "a", "b")
    poll()
    watch = Watch.objects.get()
    assert (watch.gone_since, watch.problem.startswith("Its sidecar isn't connected")) == (None, True)
    cancel(story)
    assert {method for _, method in asked} == {"tasks/get"}
    assert (story.task().outcome, story.task().cancel) == ("", "requested")
    assert story.task().actions.get().due_at


def test_a_cancel_goes_to_one_replica_only(story, replicas):
    live, asked = replicas
    live |= {"b": None, "c": None, "d": NOT_FOUND}
    seen_by(story, "a", "b", "c", "d")
    cancel(story)
    assert [link for link, method in asked if method == "tasks/cancel"] == ["c"]


def test_a_replica_that_has_read_the_task_for_us_takes_the_usual_ones_place(story, replicas):
    live, _ = replicas
    live["b"] = None
    seen_by(story, "a", "b")
    poll()
    live["b"] = NOT_FOUND
    poll()
    watch = Watch.objects.get()
    assert (watch.gone_since is not None, watch.problem) == (True, "Task not found")
