"""Answers a request for input in the agent's place."""

import json
from datetime import timedelta
from typing import NamedTuple

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from tasks_bridge import recorder, tasks
from tasks_bridge.actions.authorisation import Actor, Conflict, Refused, Role, action
from tasks_bridge.models import Action, ActionKind, Payload, Step, Task
from tasks_bridge.protocol import schemas, versions
from tasks_bridge.protocol.jsontext import Json
from tasks_bridge.protocol.questions import questions_in
from tasks_bridge.protocol.sanitising import sanitise_raw
from tasks_bridge.recorder import commands
from tasks_bridge.storage import encryption

# A server may use a key again, so answers from before its latest request don't count.
_SINCE_ASKED = Q(created_at__gte=F("task__watch__waiting_since"))
_TAKES_EFFECT_WITHIN = timedelta(seconds=3)
_ONLY_THE_AGENT = (
    "On this protocol version the question goes to its caller's connection, so only the agent can answer it. "
    "You can still cancel the task."
)
_ONLY_THE_CALLER = (
    "An ordinary call's question goes to its agent, which alone can answer it. You can still cancel the call."
)
NOT_OPEN = "That question isn't open any more."


class Answer(NamedTuple):
    key: str
    # None declines.
    content: Json | None
    # A server may ask another question under the same key, so either of these can say which one was read.
    message: str | None = None
    ref: str | None = None


def why_not_answerable(task: Task) -> str:
    return _ONLY_THE_CALLER if task.is_call else "" if versions.lets_others_answer(task.protocol) else _ONLY_THE_AGENT


def checked_response(input_requests: str, answer: Answer) -> Json:
    """Returns the response to send. Read `input_requests` under the lock that the answer is stored under."""
    question, content = next((q for q in questions_in(input_requests) if q.key == answer.key), None), answer.content
    if answer.message is not None and not (question and question.has_message(answer.message)):
        raise Conflict(NOT_OPEN, "message")
    if question is None or answer.ref not in (None, question.ref):
        raise Conflict(NOT_OPEN, "key")
    if not question.is_elicitation or (content is not None and question.kind != "form"):
        raise Refused("Tasklens shows this kind of request, but never opens or runs it.", "key")
    if content is None:
        return {"action": "decline"}
    if problem := schemas.problem_with(content, question.schema):
        raise Refused(problem[1], problem[0])
    return {"action": "accept", "content": content}


def answers_to_open_questions(task: Task) -> QuerySet[Action]:
    return task.actions.filter(_SINCE_ASKED, kind=ActionKind.ANSWER)


def answered_keys(task: Task) -> set[str]:
    """A question that is still open well after its answer has been asked again, though in the same words."""
    accepted = Q(_SINCE_ASKED, state=Step.ACKNOWLEDGED, changed_at__gte=timezone.now() - _TAKES_EFFECT_WITHIN)
    sent = task.actions.filter(Q(state=Step.REQUESTED) | accepted, kind=ActionKind.ANSWER)
    return {json.loads(summary["key"]) for summary in sent.values_list("summary", flat=True)}


@action("task.answer", Role.OPERATOR)
def answer_task(actor: Actor, task: Task, answer: Answer) -> None:
    if why := why_not_answerable(task):
        raise Conflict(why)
    with recorder.lock_servers([task.server_id]):
        responses = {answer.key: checked_response(Payload.objects.get(pk=task.pk).input_requests, answer)}
        if answer.key in answered_keys(task):
            raise Conflict("That question has been answered already.", "key")
        request = Action(
            kind=ActionKind.ANSWER,
            server_id=task.server_id,
            actor=actor.name,
            address=actor.address,
            params=encryption.seal(json.dumps(responses)),
            summary={
                "key": json.dumps(answer.key),
                "raw": task.server.privacy.raw(sanitise_raw(responses)),
                "declines": answer.content is None,
            },
            state=Step.REQUESTED,
            detail="Declines the request." if answer.content is None else "Gives the input.",
            due_at=timezone.now(),
        )
        commands.request_answer(task, request)
        tasks.dispatch_after_commit()
