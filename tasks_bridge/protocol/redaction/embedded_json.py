"""Redacts the JSON that a tool returned as text, and leaves every other character of the text as it was."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import jiter

# These are two expressions, because a search for one that begins with a single character is many times as quick.
_STARTS = (
    re.compile(r'\{\s{0,200}"'),
    re.compile(r'\[(?:(?:\s{0,40}\[){0,7}(?:\s{0,40}[\[{])?\s{0,200}"|(?<=\A\[)(?=[\d-]))'),
)
# A string may have been cut short.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
# A token is a string, a bracket, or any other value.
_TOKEN = re.compile(_STRING + r'|[\[\]{}]|[^\s"\[\]{},:]++')
_NEXT_BRACKET = re.compile("(?:" + _STRING + r'|[^"\[\]{}]++)*+([\[\]{}]|\Z)')
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1, "": 0}


def redact(text: str, redact_value: Callable[[Any], Any], redact_text: Callable[[str], str]) -> str:
    """The text may hold several documents, as JSON Lines does. `redact_value` must keep an object's order."""
    leading: list[str] = []
    later: list[str] = []
    position = 0
    for start in sorted(found.start() for opening in _STARTS for found in opening.finditer(text)):
        if start < position:
            continue
        gap, end = text[position:start], _end_of_document(text, start)
        document = text[start:end]
        redacted = _redact_document(document, redact_value)
        if later or redacted is None or gap.strip():
            # Other text comes before it and may name it a secret, so it is read as text too.
            later += [gap, document if redacted is None else redacted]
        else:
            leading += [gap, redacted]
        position = end
    return "".join(leading) + redact_text("".join(later) + text[position:])


def _end_of_document(text: str, position: int) -> int:
    depth = 0
    for found in _NEXT_BRACKET.finditer(text, position):
        depth += _DEPTH[found[1]]
        if not depth:
            return found.end()
    return len(text)


def _redact_document(text: str, redact_value: Callable[[Any], Any]) -> str | None:
    try:
        value = jiter.from_json(text.encode(), partial_mode="trailing-strings", catch_duplicate_keys=True)
    except ValueError:
        return None
    pieces, copied, tokens = [], 0, _TOKEN.finditer(text)
    redacted = redact_value(value)
    try:
        for start, end, replacement in _changes(value, redacted, tokens) if redacted != value else ():
            pieces += [text[copied:start], json.dumps(replacement, ensure_ascii=False)]
            copied = end
    except ValueError:
        return None
    return "".join(pieces) + text[copied:]


def _changes(old: Any, new: Any, tokens: Iterator[re.Match[str]]) -> Iterator[tuple[int, int, Any]]:
    """Walks the value and its text together. Raises ValueError if they don't have the same shape."""
    if not (first := next(tokens, None)):
        raise ValueError
    if not isinstance(old, dict | list):
        if old is not new and old != new:
            yield first.start(), first.end(), new
        return
    is_replaced = type(new) is not type(old)
    for before, after in zip(_members(old), _members(old if is_replaced else new), strict=True):
        yield from _changes(before, after, tokens)
    last = next(tokens, None)
    if is_replaced:
        yield first.start(), last.end() if last else len(first.string), new


def _members(value: dict[str, Any] | list[Any]) -> list[Any]:
    return [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
