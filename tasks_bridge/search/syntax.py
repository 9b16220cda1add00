"""Splits a query into terms. A mistake is an error that points at it, never a wider match."""

import re
from functools import lru_cache
from typing import NamedTuple

from tasks_bridge import limits

_FIELD = re.compile(r"([A-Za-z][A-Za-z_]*(?:\.[^\s:\"]*)?):(?!//)")
# Word processors and phones turn straight quotes into curly ones.
_QUOTED = re.compile(r'["“„]((?:[^"“”\\]|\\.)*+)["”“]', re.DOTALL)
_BARE_WORD = re.compile(r'[^\s"“”„]+')
_BARE_VALUE = re.compile(r'[^\s,"“”„]+')
_HAS_MEANING = re.compile(r"^(?://|[<>])|\.\.|\*$")
_LEADING_KIND = re.compile(r"^kind:task(?:,call)? ")
_SPACE = re.compile(r"\s*")
_OPERATORS = {
    "OR": "There is no OR. To match any of several values, use commas: status:working,input_required",
    "AND": "There is no AND: every term must match already.",
    "NOT": "There is no NOT. Put a minus before the term: -status:working",
}


class QueryError(ValueError):
    def __init__(self, message: str, start: int, end: int) -> None:
        super().__init__(message)
        self.message, self.start, self.end = message, start, end


class Term(NamedTuple):
    # The field is empty for free text.
    field: str
    values: tuple[str, ...]
    negated: bool
    start: int
    end: int
    # This says, for each value, whether it was in quotes.
    quoted: tuple[bool, ...]

    def error(self, message: str) -> QueryError:
        return QueryError(message, self.start, self.end)


@lru_cache(maxsize=1024)
def parse(query: str) -> tuple[Term, ...]:
    # Tasklens itself puts the kind in front of a query, which must not make it too long.
    if len(_LEADING_KIND.sub("", query)) > limits.QUERY_LENGTH:
        raise QueryError(
            f"A query can have {limits.QUERY_LENGTH:,} characters at most.", limits.QUERY_LENGTH, len(query)
        )
    if unreadable := re.search("[\0\ud800-\udfff]", query):
        raise QueryError("This character can't be searched for.", *unreadable.span())
    terms: list[Term] = []
    position = _skip_space(query, 0)
    while position < len(query):
        terms.append(_term(query, position))
        position = _skip_space(query, terms[-1].end)
    return tuple(terms)


def quote(value: str) -> str:
    """Returns `value` as it must be written after a field's colon."""
    return (
        value
        if _BARE_VALUE.fullmatch(value) and not _HAS_MEANING.search(value)
        else '"' + re.sub(r'(["“”\\])', r"\\\1", value) + '"'
    )


def task_number(value: str) -> int | None:
    """Returns the value as our number for a task, if it could be one."""
    return int(value) if re.fullmatch(r"[0-9]{1,18}", value) else None


def _skip_space(query: str, position: int) -> int:
    space = _SPACE.match(query, position)
    assert space
    return space.end()


def _term(query: str, start: int) -> Term:
    negated = query[start] == "-"
    position = start + negated
    field = _FIELD.match(query, position)
    values: list[str] = []
    were_quoted: list[bool] = []
    position = field.end() if field else position
    while True:
        if quoted := _QUOTED.match(query, position):
            value, position = re.sub(r"\\(.)", r"\1", quoted[1], flags=re.DOTALL), quoted.end()
        elif bare := (_BARE_VALUE if field else _BARE_WORD).match(query, position):
            value, position = bare[0], bare.end()
            if not field and value in _OPERATORS:
                raise QueryError(_OPERATORS[value], start, position)
        elif query[position : position + 1] in tuple('"“”„'):
            raise QueryError("This quote is never closed.", position, len(query))
        else:
            what = (
                f"{field[0]} needs a value, with no space before it."
                if field
                else "A minus needs a term right after it."
            )
            raise QueryError(what, start, position)
        if not value and not (field and "." in field[1]):
            raise QueryError("There is nothing between these quotes.", start, position)
        values.append(value)
        were_quoted.append(bool(quoted))
        if not (field and query[position : position + 1] == ","):
            break
        position += 1
    if position < len(query) and not query[position].isspace():
        raise QueryError("Put quotes around the whole value, and a space after it.", start, position + 1)
    return Term(field[1].casefold() if field else "", tuple(values), negated, start, position, tuple(were_quoted))
