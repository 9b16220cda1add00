"""Identifies a request's caller, and how to ask as they did, without keeping a session or credential in the clear."""

from tasks_bridge.audit.fingerprints import fingerprint
from tasks_bridge.capture.http.exchange import Exchange
from tasks_bridge.capture.observations import Caller
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.protocol import credentials, versions
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.jsontext import Json, dump
from tasks_bridge.protocol.sanitising import sanitise_name
from tasks_bridge.storage.access import Access


class Callers:
    """Encrypting takes long, and the same few callers come again and again, so they are cached."""

    def __init__(self) -> None:
        # Each caller is kept with the protocol version, capabilities and `_meta` that it was made for.
        self._known: BoundedCache[tuple[tuple[str, Json, Json], Caller]] = BoundedCache()

    def identify(
        self,
        exchange: Exchange,
        headers: credentials.Headers,
        session: str,
        cookies: tuple[str, ...],
        conversation: Conversation,
    ) -> Caller:
        key = (exchange.agent, exchange.url, exchange.borrows, exchange.address, headers, session, cookies)
        declared = (conversation.version, conversation.capabilities, meta := conversation.meta)
        known = self._known.get(key)
        if known and known[0] == declared:
            return known[1]
        version, combined = sanitise_name(conversation.version) or versions.CORE_TASKS, credentials.combined(headers)
        access = Access(str(exchange.url), combined, version, conversation.capabilities, exchange.borrows, meta)
        sealed = access.in_session(session).with_cookies(cookies).seal()
        identity = credentials.identity_in((*headers, *((name, dump(value)) for name, value in meta.items())))
        caller = Caller(
            exchange.agent,
            version,
            fingerprint(session),
            fingerprint(identity),
            sealed,
            exchange.address,
            credential=fingerprint(credentials.credential_in(headers)),
        )
        self._known.remember(key, (declared, caller), 3 * len(sealed))
        return caller
