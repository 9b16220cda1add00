"""Finds the cells of a secret's column, in SQL's INSERT and in CSV, TSV and Markdown tables."""

import re
from collections.abc import Callable, Generator, Iterator

import re2

from tasks_bridge.protocol.redaction import values
from tasks_bridge.protocol.redaction.names import Certainty
from tasks_bridge.protocol.redaction.patterns import Span

CertaintyOf = Callable[[str], Certainty]

# RE2 skips quickly to a literal start, which a word boundary before it would prevent.
_INSERT = re2.compile(rb"(?i)INTO\s+[^\s(]+\s*\(([^()]+)\)\s*VALUES\s*")
_SQL_TOKEN = re.compile(r"""'((?:[^'\\]|\\.|'')*+)'|"([^"]*+)"|(\d++)(?=\s*[,)])|\s++|[(),]|[^'"(),;]++""")
# Lists of names in code look like headings, so one must start the text, have no spaces, or have bars in it.
_HEADING = re2.compile(
    rb"""(?m)\A(?:\?)?"?[\w .-]+"?(?:[,;\t]"?[\w .-]+"?)+\r?$"""
    rb"""|^[\w.-]+(?:[,;\t][\w.-]+)+\r?$|^[ |]*\w[\w .-]*(?:\|[\w .-]+)+\|?\r?$"""
)
_CELLS = {mark: re.compile(rf'(?:^|(?<=[{mark}]))(?:"(?:[^"]|"")*+"|[^{mark}]*+)') for mark in "|\t,;"}
_RULED_LINE = re.compile(r"[-+|: =\r]+")


def spans(text: str, ascii_text: bytes, certainty_of: CertaintyOf) -> Iterator[Span]:
    read_until = 0
    for match in _INSERT.finditer(ascii_text):
        columns = [certainty_of(name) for name in text[slice(*match.span(1))].split(",")]
        if match.start() >= read_until and max(columns) >= Certainty.LIKELY:
            read_until = yield from _inserted(text, match.end(), columns)
    read_until = 0
    for match in _HEADING.finditer(ascii_text):
        heading = text[match.start() : match.end()]
        cells = next(cells for mark, cells in _CELLS.items() if mark in heading)
        columns = [certainty_of(name) for name in cells.findall(heading)]
        if match.start() >= read_until and max(columns) >= Certainty.LIKELY:
            read_until = yield from _rows(text, match.end() + 1, cells, columns)


def _inserted(text: str, position: int, columns: list[Certainty]) -> Generator[Span, None, int]:
    depth = column = 0
    while token := _SQL_TOKEN.match(text, position):
        position = token.end()
        if token[0] in "()":
            depth += 1 if token[0] == "(" else -1
            column = column if depth else 0
        elif token[0] == ",":
            column += depth == 1
        elif not depth and token[0].strip():
            break
        elif (
            token.lastindex
            and (token.lastindex < 3 or depth == 1)
            and column < len(columns)
            and _is_secret(token[token.lastindex], columns[column])
        ):
            yield token.span(token.lastindex)
    return position


def _rows(text: str, position: int, cells: re.Pattern[str], columns: list[Certainty]) -> Generator[Span, None, int]:
    while position < len(text):
        end = text.find("\n", position)
        line = text[position : end if end >= 0 else None]
        if not _RULED_LINE.fullmatch(line):
            row = list(cells.finditer(line))
            if len(row) != len(columns):
                break
            for cell, certainty in zip(row, columns, strict=True):
                value = cell[0].strip(' \r"`')
                if certainty and _is_secret(value, certainty) and not values.is_sentence(value):
                    start = position + cell.start() + cell[0].index(value)
                    yield start, start + len(value)
        position += len(line) + 1
    return position


def _is_secret(value: str, certainty: Certainty) -> bool:
    return (
        values.is_secret(value, certainty) and not values.is_placeholder(value) and not values.is_ordinary_word(value)
    )
