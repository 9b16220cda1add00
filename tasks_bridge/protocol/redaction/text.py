"""Applies every rule to a text, and replaces only the secrets in it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import re2

from tasks_bridge.protocol.redaction import names, tables, urls
from tasks_bridge.protocol.redaction.assignments import Assignments
from tasks_bridge.protocol.redaction.names import Certainty
from tasks_bridge.protocol.redaction.own_patterns import OwnPatterns
from tasks_bridge.protocol.redaction.patterns import PATTERNS, Span
from tasks_bridge.protocol.redaction.values import REDACTED

# These words mark a field as secret from beside it.
_FLAGS = "secure|sensitive|masked"
# JSON may write any character so, and then no other marker would see it.
_ESCAPED_ASCII, _ESCAPED = r"\\u00[0-7]", r"\\u[0-9a-f]{4}"
_SHORT = 40
# A long text that has a marker mostly has one within this many characters.
_START = 2000
_TO_ASCII = bytes(range(128)) + b"?" * 128


class Redactor:
    """The usual rules, and any names and compiled RE2 patterns of a server's own."""

    def __init__(self, own_names: Sequence[str] = (), own_patterns: Sequence[Any] = ()) -> None:
        self._own_names = frozenset(name.casefold() for name in own_names)
        self.own_patterns = OwnPatterns(own_patterns) if own_patterns else None
        stems = "|".join([names.STEMS, *(re2.escape(_ascii(name).decode()) for name in own_names)])
        assignments = Assignments(stems, self.certainty_of)
        self._finders = [assignments.spans, self._in_tables, urls.spans, *(pattern.spans for pattern in PATTERNS)]
        # One pass over a text says which finders can find anything in it.
        self._markers = re2.Set.SearchSet(_marker_options())
        first = f"{stems}|{_FLAGS}|{_ESCAPED_ASCII if all(map(str.isascii, own_names)) else _ESCAPED}"
        for marker in (first, stems, urls.MARKER, *(pattern.marker for pattern in PATTERNS)):
            self._markers.Add(marker.encode())
        self._markers.Compile()
        # Most strings are the same keys and statuses again, and a call into RE2 costs more than a look-up.
        self._redact_short = lru_cache(maxsize=16384)(self._redact)

    def certainty_of(self, name: str) -> Certainty:
        if self._own_names and name.casefold().strip().lstrip("-") in self._own_names:
            return Certainty.CONFIGURED
        return names.certainty_of(name)

    def may_hold_secret(self, text: str) -> bool:
        """False only if no rule can hide anything in the text, or in the value that it is the JSON of."""
        if self.own_patterns or (len(text) > 2 * _START and self._markers.Match(_ascii(text[:_START]))):
            return True
        return bool(self._markers.Match(_ascii(text)))

    def redact(self, text: str) -> str:
        return self._redact_short(text) if len(text) <= _SHORT else self._redact(text)

    def spans(self, text: str) -> Iterator[Span]:
        """Where the usual rules and the server's names find secrets. The spans may overlap."""
        for index in self._markers.Match(ascii_text := _ascii(text)) or ():
            yield from self._finders[index](text, ascii_text)

    def _redact(self, text: str) -> str:
        if self.own_patterns:
            text = self.own_patterns.hide(text)
        return hide(text, self.spans(text))

    def _in_tables(self, text: str, ascii_text: bytes) -> Iterator[Span]:
        return tables.spans(text, ascii_text, self.certainty_of)


def _marker_options() -> re2.Options:
    options = re2.Options()
    options.case_sensitive, options.encoding = False, re2.Options.Encoding.LATIN1
    # The default is too little for the most and longest names that a server may have.
    options.max_mem *= 8
    return options


def hide(text: str, spans: Iterable[Span]) -> str:
    pieces, copied = [], 0
    for start, end in sorted(spans):
        if start >= copied:
            pieces += [text[copied:start], REDACTED]
        copied = max(copied, end)
    return "".join(pieces) + text[copied:] if pieces else text


def _ascii(text: str) -> bytes:
    """It has one byte for each character, so a position in it is a position in the text."""
    # Most text with accents is stored as Latin-1, and then this is four times as quick as encoding it as ASCII.
    encoded = text.encode("latin-1", "replace")
    return encoded if text.isascii() else encoded.translate(_TO_ASCII)


USUAL = Redactor()
redact_text = USUAL.redact
