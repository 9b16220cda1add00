"""Reports the calls that are open through this process, and cancels them."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import aiohttp
import msgspec

from tasks_bridge.capture import holder
from tasks_bridge.capture.http.relay import Relay
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.capture.observations import Observation
from tasks_bridge.network import http
from tasks_bridge.protocol import cancelling, credentials, facts
from tasks_bridge.protocol.calls import OpenCall
from tasks_bridge.protocol.cancelling import CancelRequest

# A message that is half passed on gets this many seconds to go on, and this many to end.
_STALLED_AFTER, _LONGEST_WAIT = 4.0, 8.0
_TELL_TIMEOUT = 30.0
# A call that starts during this pause isn't due to be shown before it ends.
_IDLE_TICK = 0.5
_REPLY_UNDER_WAY = "The server's reply is on its way to the agent."
_CANNOT_ANSWER = "It shares its reply with other requests, in a form that has no room for an answer of ours."


class HeldCalls:
    def __init__(self, shared: SharedState, session: aiohttp.ClientSession) -> None:
        self._shared, self._session = shared, session
        self._telling: set[asyncio.Task[None]] = set()

    async def keep_reporting(self, is_heard: Callable[[], bool] = lambda: True) -> None:
        """Heartbeats that waited to be heard would say nothing that the next one doesn't."""
        shared, beat_at = self._shared, 0.0
        while True:
            await asyncio.sleep(holder.TICK if shared.holder else _IDLE_TICK)
            now = datetime.now(UTC)
            for held in shared.holder:
                held.owner.observer.check_calls(now)
            if time.monotonic() > beat_at and is_heard() and (beats := shared.holder.heartbeats()):
                beat_at = time.monotonic() + holder.HEARTBEAT_EVERY
                shared.journal.append(
                    [Observation(server, beat, now, now, holder=shared.holder_name) for server, beat in beats.items()]
                )

    async def cancel(self, cancel: CancelRequest) -> facts.Failure | None:
        """Returns why the call wasn't cancelled. That it was is reported through the journal."""
        started = moved_at = time.monotonic()
        received = -1
        while held := self._shared.holder.to_cancel(cancel):
            relay: Relay = held.owner
            async with relay.turn:
                await relay.observer.catch_up()
                if relay.downstream.received != received:
                    received, moved_at = relay.downstream.received, time.monotonic()
                is_stalled = time.monotonic() - moved_at > _STALLED_AFTER
                if held.call.is_open and (is_stalled or _can_answer(relay, held.call)):
                    return await self._release(relay, held.call, cancel)
            if time.monotonic() - started > _LONGEST_WAIT:
                return facts.Failure(facts.Trouble.BUSY, _REPLY_UNDER_WAY)
            await asyncio.sleep(0.02)
        return self._shared.holder.not_held(cancel)

    async def _release(self, relay: Relay, call: OpenCall, cancel: CancelRequest) -> facts.Failure | None:
        if not call.request.key:
            return cancelling.NO_ID
        observer = relay.observer
        is_alone = not observer.conversation.awaits_other_than(call)
        can_answer = _can_answer(relay, call) or (is_alone and await relay.downstream.end_stalled_event())
        if not (can_answer or is_alone):
            return facts.Failure(facts.Trouble.REJECTED, _CANNOT_ANSWER)
        # Closing the stream of a batch would cancel its other requests too.
        tells = cancel.tell_server and (observer.in_session or is_alone)
        note = "" if can_answer else "Its reply had no room for an answer, so the agent's connection was cut instead."
        how = facts.CallCancelled("", server_was_told=tells, message=note)
        observer.report_calls(partial(call.cancelled, how))
        await relay.record()
        call.unsent_answer = cancelling.reply_to_agent(call.request, observer.conversation.version, cancel)
        if can_answer and relay.is_active and not relay.downstream.is_over:
            await relay.send_answer(call)
        if tells and observer.in_session:
            self._telling.add(telling := asyncio.create_task(self._tell(relay, call, how)))
            telling.add_done_callback(self._telling.discard)
        if not can_answer or (tells and not observer.in_session):
            relay.hang_up()
        elif is_alone:
            relay.linger()
        return None

    async def _tell(self, relay: Relay, call: OpenCall, how: facts.CallCancelled) -> None:
        fields = {
            **credentials.combined(credentials.lasting_headers(relay.fields)),
            **{name: value for name, value in relay.fields if name in ("mcp-protocol-version", "user-agent")},
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }
        body = cancelling.notification_to_server(call.request)
        try:
            async with (
                asyncio.timeout(_TELL_TIMEOUT),
                await http.request(self._session, "POST", relay.exchange.url, fields, body) as response,
            ):
                problem = "" if response.status < 300 else f"It answered HTTP {response.status}"
        except (*http.NETWORK_ERRORS, ValueError) as error:
            problem = http.network_failure(error).message
        if problem:
            note = f"Telling it failed. {problem}."
            untold = msgspec.structs.replace(how, birth=call.birth, server_was_told=False, message=note)
            relay.observer.report_calls(lambda: [untold])


def _can_answer(relay: Relay, call: OpenCall) -> bool:
    """An agent that has no stream open gets its answer when it resumes one."""
    is_alone, observer = not relay.observer.conversation.awaits_other_than(call), relay.observer
    return not relay.is_active or relay.downstream.can_answer(
        is_only_request=is_alone, is_between_events=observer.is_between_events, decoder=observer.reply_decoder
    )
