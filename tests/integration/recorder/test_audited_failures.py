"""The audit log can't be erased, so it says how an action failed without quoting the server."""

import pytest

from tasks_bridge import recorder
from tasks_bridge.actions.authorisation import Actor
from tasks_bridge.actions.tasks import cancel_task
from tasks_bridge.capture.observations import Replied
from tasks_bridge.models import Action, AuditEntry
from tasks_bridge.protocol import facts
from tasks_bridge.protocol.failures import NO_OWN_CONNECTION, failure_in

PRIVATE = "Ada Lovelace"
ERROR = failure_in(200, {"error": {"code": -32000, "message": f"No account for {PRIVATE}"}})
REPLIES = [
    (ERROR, "The server answered with an error (-32000)"),
    (failure_in(400, None, PRIVATE.encode()), "HTTP 400"),
    (failure_in(403, None, PRIVATE.encode()), "HTTP 403"),
    (failure_in(502, None, PRIVATE.encode()), "HTTP 502"),
    (failure_in(200, None, PRIVATE.encode()), "The server sent no JSON-RPC reply"),
    (facts.Failure(facts.Trouble.REDIRECTED, f"It redirects to /{PRIVATE}"), "The server redirects to another URL"),
]
NOT_CONNECTED = facts.Failure(facts.Trouble.REJECTED, f"{NO_OWN_CONNECTION} HTTP 401: {PRIVATE}"), NO_OWN_CONNECTION


def check(cause):
    assert PRIVATE in Action.objects.get().detail
    assert AuditEntry.objects.latest("pk").detail == cause
    assert PRIVATE not in str(list(AuditEntry.objects.values()))


@pytest.mark.parametrize("kind", ["launch", "answer"])
@pytest.mark.parametrize(("failure", "cause"), [*REPLIES, NOT_CONNECTED])
def test_a_failed_run_or_answer(story, kind, failure, cause):
    task, summary = story.create() if kind == "answer" else None, {"tool": "export", "raw": ""}
    action = Action.objects.create(kind=kind, server=story.server, task=task, state="requested", summary=summary)
    recorder.record([story.observation(Replied(failure), 1, action=action.pk)])
    check(cause)


@pytest.mark.parametrize("next_failure", [None, facts.Failure(facts.Trouble.DOWN, "Can't connect")])
@pytest.mark.parametrize(("failure", "cause"), REPLIES)
def test_a_failed_cancel(story, failure, cause, next_failure):
    cancel_task(Actor("olga", "operator"), task := story.create(), "it hangs")
    Action.objects.update(attempts=3)
    reply = facts.CancelReplied('"t"', failure)
    recorder.record([story.observation(reply, 1, task=task.pk, action=Action.objects.get().pk)])
    story.poll(2, failure=next_failure)
    check(cause)


def test_an_agents_own_refused_cancel(story):
    story.create()
    recorder.record([story.observation(facts.CancelReplied('"t"', ERROR), 1)])
    check("The server answered with an error (-32000)")
