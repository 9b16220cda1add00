"""Defines what a term with no field matches: text that a task holds, or the task's own number."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import BooleanField, F, Func, Q

from tasks_bridge.models import SearchEntry
from tasks_bridge.search import text_planning

# More texts than this share their lookups in the index, each of which may take as long as a whole search.
_MOST_LOOKUPS = 4
_ENTRY_TEXT = "CASE entry.text WHEN '' THEN entry.paths ELSE entry.text END"
_WITH_ENTRY = f"(SELECT 1) AS one LEFT JOIN {SearchEntry._meta.db_table} AS entry ON entry.task_id ="


class _Holds(Func):
    """Checks all the texts with one look at a task's entry. A subquery for each would take seconds to plan."""

    output_field = BooleanField()

    def __init__(self, texts: Sequence[str], connector: str) -> None:
        super().__init__(F("pk"), F("folded"))
        self._texts, self._connector = texts, connector

    def as_sql(self, compiler: Any, connection: Any, *_: Any, **__: Any) -> tuple[str, Any]:
        pk, folded = (compiler.compile(each)[0] for each in self.source_expressions)
        find = "instr" if connection.vendor == "sqlite" else "strpos"
        holds = f"{find}({folded}, %s) > 0 OR {find}({_ENTRY_TEXT}, %s) > 0"
        checks = [
            f"({holds} OR {pk} = {number})" if (number := _number(text)) else f"({holds})" for text in self._texts
        ]
        # Only in a WHEN does SQLite stop at the first check that settles it.
        verdict = f"CASE WHEN {f' {self._connector} '.join(checks)} THEN TRUE ELSE FALSE END"
        sql = f"(SELECT {verdict} FROM {_WITH_ENTRY} {pk})"
        return sql, tuple(text for text in self._texts for _ in range(2))


def _number(text: str) -> int | None:
    found = re.fullmatch(r"#?([0-9]{1,18})", text)
    return int(found[1]) if found else None


def match(values: Sequence[str], *, is_negated: bool) -> Q:
    """Returns the condition that a task holds every value or, if negated, none."""
    texts = [*dict.fromkeys(value.casefold() for value in values)]
    if is_negated:
        return ~Q(_Holds(texts, Q.OR))
    groups = (texts[start::_MOST_LOOKUPS] for start in range(_MOST_LOOKUPS))
    narrowings = (text_planning.may_hold([" ".join(each)], [*filter(None, map(_number, each))]) for each in groups)
    return Q(*filter(None, narrowings), _Holds(texts, Q.AND))
