"""Applies a server's own rules for what may be stored, on top of the usual redaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import re2

from tasks_bridge import limits
from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.digests import arguments_digest
from tasks_bridge.protocol.facts import Call
from tasks_bridge.protocol.failures import without_servers_words
from tasks_bridge.protocol.redaction import Redactor
from tasks_bridge.protocol.sanitising import is_whole, sanitise

# These JSON texts stand where a payload would be.
NOT_STORED = '"[not stored]"'
PRUNED = '"[pruned]"'
ERASED = '"[erased]"'
ABSENT = (NOT_STORED, PRUNED, ERASED)
ERASED_REASON = "The reason was erased."

_PAYLOADS = frozenset({"arguments", "json", "error"})
_TEXTS = frozenset({"message", "description"})
_ALREADY_CUT = 10 * limits.STORED_PAYLOAD


def compile_patterns(patterns: Sequence[str]) -> list[Any]:
    """Compiles the patterns, or raises ValueError.

    RE2 takes linear time, so no pattern and no text can stall the gateway.
    """
    options = re2.Options()
    options.log_errors = False
    for pattern in patterns:
        try:
            matches_nothing = re2.compile(pattern, options).fullmatch("")
        except re2.error, UnicodeError:
            raise ValueError(f"{pattern!r} isn't a regular expression in RE2's syntax.") from None
        if matches_nothing:
            raise ValueError(f"{pattern!r} matches empty text, and so would match everywhere.")
    return [re2.compile(pattern, options) for pattern in patterns]


@lru_cache(maxsize=256)
def _redactor(names: tuple[str, ...], patterns: tuple[str, ...]) -> Redactor:
    return Redactor(names, compile_patterns(patterns))


def _digest_if_changed(call: object, stored: object) -> str:
    """Arguments that the usual rules left whole have no digest yet."""
    if isinstance(call, Call) and not call.arguments_digest and call.arguments != stored and is_whole(call.arguments):
        return arguments_digest(call.arguments)
    return ""


@dataclass(frozen=True)
class Privacy:
    store_payloads: bool = True
    secret_names: Sequence[str] = ()
    secret_patterns: Sequence[str] = ()

    @cached_property
    def is_usual(self) -> bool:
        return self.store_payloads and not self.secret_names and not self.secret_patterns

    @cached_property
    def _rules(self) -> Redactor:
        return _redactor(tuple(self.secret_names), tuple(self.secret_patterns))

    def apply[Value](self, value: Value) -> Value:
        """Applies the rules to a fact, or any part of one. Applying them twice changes nothing more."""
        if self.is_usual or not isinstance(value, msgspec.Struct):
            return value
        fields = {name: self._field(name, getattr(value, name)) for name in value.__struct_fields__}
        if digest := _digest_if_changed(value, fields.get("arguments")):
            fields["arguments_digest"] = digest
        if not self.store_payloads and "result" in fields and (failure := fields.get("failure")):
            # A failure in the place of a result is the work's own error, which its message quotes.
            message = without_servers_words(failure.message, is_rpc_error=bool(failure.error))
            fields["failure"] = msgspec.structs.replace(failure, message=message)
        return msgspec.structs.replace(value, **fields)

    def payload(self, text: str) -> str:
        if self.is_usual or not text:
            return text
        return sanitise(jsontext.parse(text), _ALREADY_CUT, rules=self._rules) if self.store_payloads else NOT_STORED

    def raw(self, text: str) -> str:
        return self.payload(text) if self.store_payloads else ""

    def text(self, text: str) -> str:
        return text if self.is_usual else self._rules.redact(text)

    def questions(self, text: str) -> str:
        """Redacts requests for input, except for their keys and schemas, which are needed to answer them."""
        if self.is_usual or not text:
            return text
        requests = jsontext.parse(text)
        for params in (jsontext.member(request, "params") for request in requests.values()):
            asked = {key: item for key, item in params.items() if key != "requestedSchema"}
            params.update(jsontext.parse(sanitise(asked, _ALREADY_CUT, rules=self._rules)))
        return jsontext.dump(requests)

    def _field(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return tuple(map(self.apply, value)) if isinstance(value, tuple) else self.apply(value)
        if name == "input_requests":
            return self.questions(value)
        if name in ("raw", "labels"):
            return self.raw(value)
        if name in _PAYLOADS:
            return self.payload(value)
        return self.text(value) if name in _TEXTS else value
