"""Turns what agents and servers send into what may be stored: redacted, and cut to size with a mark."""

import contextlib
import json
from functools import lru_cache
from typing import Any

from tasks_bridge import limits
from tasks_bridge.protocol.jsontext import dump, parse, storable
from tasks_bridge.protocol.redaction import REDACTED, USUAL, Redactor, is_plainly_harmless, redact_text

CUT = "[cut by Tasklens"
# In these, a key such as "password" names a form field, not a secret.
_DESCRIPTIONS = frozenset({"inputRequests", "requestedSchema", "inputSchema", "outputSchema"})
_IDENTIFIERS = frozenset({"taskId", "nextCursor", "cursor"})
_PAIR_NAMES = ("name", "key", "Name", "Key")


def keep(value: Any, limit: int = limits.STORED_PAYLOAD, *, describes: bool = False, rules: Redactor = USUAL) -> str:
    """JSON text of about `limit` characters at most. `describes`: the value is a schema or a set of input requests."""
    if rules is USUAL:
        # Most messages need nothing done, and telling so from their text is much quicker than walking them.
        with contextlib.suppress(RecursionError):
            text = dump(value)
            is_small = len(text) < min(limit // 4, limits.STORED_MESSAGE)
            if is_small and text.count("{") + text.count("[") < limits.STORED_DEPTH and is_plainly_harmless(text):
                return text
    return dump(_Copier(limit, rules).copy(value, 0, describes))


def keep_raw(message: Any) -> str:
    return keep(message, limits.STORED_RAW_MESSAGE)


def keep_text(value: Any, limit: int = limits.STORED_MESSAGE) -> str:
    """A message for people. Anything but a string is shown as JSON."""
    if value is None:
        return ""
    return storable(redact_text(_cut(value, limit))) if isinstance(value, str) else keep(value, limit)


def keep_name(value: Any) -> str:
    is_short = isinstance(value, str) and len(value) <= limits.STORED_NAME
    return _keep_short_name(value) if is_short else keep_text(value, limits.STORED_NAME)


# The same few tool, client and status names come with every request.
_keep_short_name = lru_cache(maxsize=4096)(keep_text)


def keep_id(value: str | int) -> str:
    """An opaque identifier, for showing. It may look like a secret, but isn't redacted."""
    return storable(_cut(str(value), limits.STORED_MESSAGE))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… {CUT}: {len(text) - length:,} more characters]"


class _Copier:
    def __init__(self, room: int, rules: Redactor) -> None:
        self.room, self._rules = room, rules

    def _names_secret(self, name: object) -> bool:
        return isinstance(name, str) and self._rules.is_secret(name)

    def _redact(self, text: str, depth: int) -> str:
        if not self._rules.is_suspect(text):
            return text
        if text.lstrip()[:1] not in ("{", "["):
            return self._rules.redact(text)
        # Tools usually return JSON as text.
        try:
            inner = parse(text)
        except (ValueError, RecursionError):
            return self._rules.redact(text)
        redacted = _Copier(5 * len(text), self._rules).copy(inner, depth + 1, False)
        return text if redacted == inner else json.dumps(redacted, ensure_ascii=False)

    def copy(self, value: Any, depth: int, describes: bool) -> Any:
        self.room -= 4
        if isinstance(value, str):
            if len(value) > self.room:
                # Half, so that what follows a huge string still has room.
                value = _cut(value, max(self.room // 2, 64))
            self.room -= len(value)
            return self._redact(value, depth)
        if not isinstance(value, dict | list):
            self.room -= len(written := str(value))
            return value if self._rules is USUAL or self._rules.text(written) == written else REDACTED
        if depth >= limits.STORED_DEPTH:
            return f"{CUT}: nested more than {limits.STORED_DEPTH} deep]"
        if isinstance(value, dict):
            return self._copy_object(value, depth + 1, describes)
        items: list[Any] = []
        for item in value:
            if self.room <= 0:
                return [*items, f"{CUT}: {len(value) - len(items):,} more items]"]
            follows_flag = (
                items
                and isinstance(items[-1], str)
                and items[-1][:2] == "--"
                and "=" not in items[-1]
                and self._names_secret(items[-1])
            )
            items.append(REDACTED if follows_flag and not describes else self.copy(item, depth + 1, describes))
        return items

    def _copy_object(self, value: dict[str, Any], depth: int, describes: bool) -> dict[str, Any]:
        copied: dict[str, Any] = {}
        for key, item in value.items():
            if self.room <= 0:
                return {**copied, "…": f"{CUT}: {len(value) - len(copied):,} more keys]"}
            name = _cut(key, limits.STORED_MESSAGE)
            self.room -= len(name)
            # Headers and environment variables often come as {"name": …, "value": …}.
            is_pair = key in ("value", "Value")
            secret = any(self._names_secret(value.get(n)) for n in _PAIR_NAMES) if is_pair else self._names_secret(key)
            if secret and describes and self._rules is USUAL and isinstance(item, dict):
                copied[name] = self.copy({k: v for k, v in item.items() if k != "default"}, depth, True)
            elif secret and item not in (None, "") and not isinstance(item, bool):
                copied[name] = REDACTED
            elif key in _IDENTIFIERS and isinstance(item, str):
                copied[name] = keep_id(item)
                self.room -= len(copied[name])
            else:
                name = name if describes else self._rules.text(name)
                copied[name] = self.copy(item, depth, describes or key in _DESCRIPTIONS)
        return copied
