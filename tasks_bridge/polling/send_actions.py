"""Sends one stored action to its server, or to the holder of its call."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import timedelta

import aiohttp
from django.utils import timezone

from tasks_bridge.capture.observations import NotSent, Observation, Replied
from tasks_bridge.client import call_cancels, launches, task_requests
from tasks_bridge.client.call_cancels import HeldCall
from tasks_bridge.client.task_requests import RemoteTask
from tasks_bridge.models import Action, ActionKind
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.failures import NO_OWN_CONNECTION
from tasks_bridge.storage import encryption

_WAIT_FOR_CONNECTION = timedelta(seconds=8)
_INTERRUPTED = Failure(
    Trouble.DOWN, "Tasklens stopped while sending this, and doesn't send it twice.", may_have_arrived=True
)


async def send_action(
    session: aiohttp.ClientSession, action: Action, target: RemoteTask | HeldCall | None
) -> AsyncIterator[list[Observation]]:
    """Yields observations as they come, so that a page can show each step."""
    if action.kind == ActionKind.LAUNCH:
        yield [await _launch(session, action)]
    elif isinstance(target, HeldCall):
        yield [await call_cancels.cancel(action, target)]
    elif target:
        remote_task = replace(target, action=action.pk)
        if action.kind == ActionKind.CANCEL:
            yield [await task_requests.cancel(session, remote_task)]
        else:
            yield [await task_requests.answer(session, remote_task, json.loads(encryption.unseal(action.params)))]
        # The reply says nothing reliable about the task, so a poll follows.
        yield await task_requests.poll(session, remote_task)
    elif action.kind == ActionKind.ANSWER:
        yield [_unsent(action, Replied(Failure(Trouble.REJECTED, "The task ended before the answer was sent.")))]


async def _launch(session: aiohttp.ClientSession, action: Action) -> Observation:
    server = action.server
    if action.attempts > 1:
        return _unsent(action, Replied(_INTERRUPTED))
    if server.own_access:
        return await launches.launch(session, server, action.pk, launches.Launch.unseal(action.params))
    if timezone.now() - action.changed_at < _WAIT_FOR_CONNECTION:
        await asyncio.sleep(0.3)
        return _unsent(action, NotSent())
    why = f"{NO_OWN_CONNECTION} {server.check_problem}"
    return _unsent(action, Replied(Failure(Trouble.REJECTED, why.strip())))


def _unsent(action: Action, fact: Replied | NotSent) -> Observation:
    now = timezone.now()
    return Observation(action.server_id, fact, now, now, action=action.pk)
