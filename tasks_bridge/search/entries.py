"""Conditions on the lines of a task's search entry. Each line is the path of an argument, and then its value."""

import json
import operator
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.db.models import BooleanField, F, Func, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce

from tasks_bridge.models import SearchEntry

# Python and PostgreSQL read this pattern alike.
NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]{1,3})?"
# More lines than this are found sooner all at once.
_MOST_SOUGHT_IN_TURN = 6
_SIGNS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class _HasLine(Func):
    """Looks for many lines in one pass."""

    output_field = BooleanField()

    def __init__(self, starts: Collection[str]) -> None:
        super().__init__(F("paths"))
        self._starts = sorted(starts)

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        return f"{paths} REGEXP %s", (f"\n(?:{'|'.join(map(re.escape, self._starts))})",)

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        sql = f"""EXISTS (SELECT FROM unnest(string_to_array({paths}, chr(10))) line
            WHERE line = ANY(%s::text[]) OR line ^@ ANY(%s::text[]))"""
        whole = [start[:-1] for start in self._starts if start.endswith("\n")]
        return sql, (whole, [start for start in self._starts if not start.endswith("\n")])


class _HasNumber(Func):
    """Is true if a line that starts with `line` goes on with a number that is within any of the ranges."""

    output_field = BooleanField()

    def __init__(self, line: str, within: list[dict[str, Decimal]]) -> None:
        super().__init__(F("paths"))
        self._line = line
        self._ranges = [{_SIGNS[lookup]: str(bound) for lookup, bound in bounds.items()} for bounds in within]

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        return f"has_number({paths}, %s, %s)", (self._line, json.dumps(self._ranges))

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        meets = " OR ".join(" AND ".join(f"number {sign} %s::numeric" for sign in each) for each in self._ranges)
        sql = f"""EXISTS (SELECT FROM unnest(string_to_array({paths}, chr(10))) line, substr(line, %s::int) value,
            CAST(CASE WHEN starts_with(line, %s) AND value ~ %s THEN value END AS numeric) number
            WHERE CASE WHEN number IS NOT NULL THEN {meets} END)"""
        bounds = (bound for each in self._ranges for bound in each.values())
        return sql, (len(self._line) + 1, self._line, f"^{NUMBER}$", *bounds)


@lru_cache(maxsize=64)
def _checks(within: str) -> list[list[tuple[Callable[[Decimal, Decimal], bool], Decimal]]]:
    return [[(_OPERATORS[sign], Decimal(bound)) for sign, bound in each.items()] for each in json.loads(within)]


def _sqlite_has_number(paths: str, line: str, within: str) -> bool:
    numbers = map(Decimal, re.findall(rf"\n{re.escape(line)}({NUMBER})(?=\n)", paths))
    return any(all(check(number, bound) for check, bound in each) for number in numbers for each in _checks(within))


def add_sqlite_functions(connection: Any, **_: Any) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_function("has_number", 3, _sqlite_has_number, deterministic=True)


def has_entry(condition: Q) -> Q:
    # Given EXISTS, PostgreSQL may first read every entry.
    found = SearchEntry.objects.filter(condition, task=OuterRef("pk")).values_list(Value(True))
    return Q(Coalesce(Subquery(found), False, output_field=BooleanField()))


def has_line(starts: Collection[str]) -> Q:
    """Returns the condition that a line starts in any of these ways. A start that ends in a newline is a whole line."""
    if len(starts) <= _MOST_SOUGHT_IN_TURN:
        return Q(*(Q(paths__contains=f"\n{start}") for start in sorted(starts)), _connector=Q.OR)
    return Q(_HasLine(starts))


def has_number(line: str, within: list[dict[str, Decimal]]) -> Q:
    return has_line([line]) & Q(_HasNumber(line, within))
