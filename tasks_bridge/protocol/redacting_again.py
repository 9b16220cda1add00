"""Applies today's rules to a value that is already stored. It comes back as it was unless they hide something."""

import sys
from collections.abc import Callable
from typing import Any

from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.privacy import ABSENT, Privacy
from tasks_bridge.protocol.sanitising import sanitise, sanitise_text

# The value was cut when it was stored, and cutting it again would hide by how much.
_UNCUT = sys.maxsize // 2


def text(stored: str, privacy: Privacy) -> str:
    return privacy.text(name(stored, privacy))


def name(stored: str, privacy: Privacy) -> str:
    return sanitise_text(stored, _UNCUT)


def payload(stored: str, privacy: Privacy) -> str:
    return _json(stored, privacy.payload)


def raw(stored: str, privacy: Privacy) -> str:
    return _json(stored, privacy.raw)


def questions(stored: str, privacy: Privacy) -> str:
    return _json(stored, privacy.questions, describes=True)


def schema(stored: str, privacy: Privacy) -> str:
    return _json(stored, str, describes=True)


def evidence(stored: dict[str, Any], privacy: Privacy) -> dict[str, Any]:
    return with_problems_replaced(stored, lambda problem: text(problem, privacy))


def with_problems_replaced(stored: dict[str, Any], replace: Callable[[str], str]) -> dict[str, Any]:
    """Of the figures behind a task's flags, only a problem quotes the server. The rest are times and numbers."""
    return {
        reason: {**figures, "problem": replace(figures["problem"])} if figures.get("problem") else figures
        for reason, figures in stored.items()
    }


def _texts(stored: Any, privacy: Privacy) -> Any:
    if isinstance(stored, dict):
        return {key: _texts(item, privacy) for key, item in stored.items()}
    if isinstance(stored, list):
        return [_texts(item, privacy) for item in stored]
    return text(stored, privacy) if isinstance(stored, str) else stored


def alert(stored: str, privacy: Privacy) -> str:
    value = jsontext.parse(stored)
    return stored if (redacted := _texts(value, privacy)) == value else jsontext.dump(redacted)


def summary(stored: dict[str, Any], privacy: Privacy) -> dict[str, Any]:
    """Redacts the parts of an action's summary that came from a person or a server."""
    kinds = {"tool": name, "arguments": payload, "result": payload, "raw": raw, "input_requests": questions}
    return {key: kinds[key](item, privacy) if item and key in kinds else item for key, item in stored.items()}


def _json(stored: str, own_rules: Callable[[str], str], *, describes: bool = False) -> str:
    if stored in ABSENT:
        return stored
    value = jsontext.parse(stored)
    redacted = own_rules(sanitise(value, _UNCUT, describes=describes))
    return stored if redacted == stored or (redacted and jsontext.parse(redacted) == value) else redacted
