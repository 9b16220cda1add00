"""A server's own rules for what may be stored, applied on top of the usual redaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec
import re2

from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.redaction import REDACTED

# JSON text that stands where a payload would be.
NOT_STORED = '"[not stored]"'
PRUNED = '"[pruned]"'

_PAYLOADS = frozenset({"arguments", "json", "error"})
_TEXTS = frozenset({"message", "description"})
_IDENTIFIERS = frozenset({"taskId", "nextCursor", "cursor"})
Value = TypeVar("Value")


def compile_patterns(patterns: Sequence[str]) -> Any:
    """RE2 takes linear time, so no pattern and no text can stall the gateway. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    for pattern in patterns:
        try:
            matches_nothing = re2.compile(pattern, options).fullmatch("")
        except (re2.error, UnicodeError):
            raise ValueError(f"{pattern!r} isn't a regular expression in RE2's syntax.") from None
        if matches_nothing:
            raise ValueError(f"{pattern!r} matches empty text, and so would match everywhere.")
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns), options) if patterns else None


_compiled = lru_cache(maxsize=256)(compile_patterns)


@dataclass(frozen=True)
class Privacy:
    store_payloads: bool = True
    secret_names: Sequence[str] = ()
    secret_patterns: Sequence[str] = ()

    @cached_property
    def is_usual(self) -> bool:
        return self.store_payloads and not self.secret_names and not self.secret_patterns

    @cached_property
    def _pattern(self) -> Any:
        return _compiled(tuple(self.secret_patterns))

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name.casefold() for name in self.secret_names)

    def apply(self, value: Value) -> Value:
        """To a fact, or any part of one. Applying it twice changes nothing more."""
        if self.is_usual or not isinstance(value, msgspec.Struct):
            return value
        return msgspec.structs.replace(value, **{n: self._field(n, getattr(value, n)) for n in value.__struct_fields__})

    def payload(self, text: str) -> str:
        if self.is_usual or not text:
            return text
        return jsontext.dump(self._walk(jsontext.parse(text))) if self.store_payloads else NOT_STORED

    def raw(self, text: str) -> str:
        return self.payload(text) if self.store_payloads else ""

    def _field(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return tuple(map(self.apply, value)) if isinstance(value, tuple) else self.apply(value)
        if name == "input_requests" and value:
            # Keys and schemas must stay as they are, for the question to be answered.
            requests = jsontext.parse(value)
            for params in (jsontext.member(request, "params") for request in requests.values()):
                params.update({key: self._walk(item) for key, item in params.items() if key != "requestedSchema"})
            return jsontext.dump(requests)
        if name in _PAYLOADS or name == "raw":
            return self.raw(value) if name == "raw" else self.payload(value)
        return self._text(value) if name in _TEXTS else value

    def _text(self, text: str) -> str:
        if self._pattern is None:
            return text
        # Text that is already redacted is left alone.
        return REDACTED.join(self._pattern.sub(REDACTED, part) for part in jsontext.storable(text).split(REDACTED))

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self._text(key): REDACTED
                if key.casefold() in self._names
                else item
                if key in _IDENTIFIERS
                else self._walk(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if type(value) is int and self._text(str(value)) != str(value):
            return REDACTED
        return self._text(value) if isinstance(value, str) else value
