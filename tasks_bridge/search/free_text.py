"""Defines what a term with no field matches: text that a task holds, or the task's own number."""

from collections.abc import Sequence
from typing import Any

from django.db.models import BooleanField, F, Func, Q

from tasks_bridge.models import SearchEntry
from tasks_bridge.search import text_planning
from tasks_bridge.search.syntax import task_number

# More texts than this share their lookups in the index, each of which may take as long as a whole search.
_MOST_LOOKUPS = 4
_ENTRY_TEXT = "CASE entry.text WHEN '' THEN entry.paths ELSE entry.text END"
_WITH_ENTRY = f"(SELECT 1) AS one LEFT JOIN {SearchEntry._meta.db_table} AS entry ON entry.task_id ="


class _Holds(Func):
    """Checks all the texts with one look at a task's entry. A subquery for each would take seconds to plan."""

    output_field = BooleanField()

    def __init__(self, texts: Sequence[str], *, is_negated: bool) -> None:
        super().__init__(F("pk"), F("folded"))
        self._texts, self._is_negated = texts, is_negated

    def as_sql(self, compiler: Any, connection: Any, *_: Any, **__: Any) -> tuple[str, Any]:
        pk, folded = (compiler.compile(column)[0] for column in self.source_expressions)
        find = "instr" if connection.vendor == "sqlite" else "strpos"
        holds = f"{find}({folded}, %s) > 0 OR {find}({_ENTRY_TEXT}, %s) > 0"
        checks = [" OR ".join([holds, *(f"{pk} = {number}" for number in _numbers([text]))]) for text in self._texts]
        # A chain of hundreds of ANDs would be deeper than SQLite allows.
        fails = "IS TRUE" if self._is_negated else "IS NOT TRUE"
        cases = " ".join(f"WHEN ({check}) {fails} THEN FALSE" for check in checks)
        sql = f"(SELECT CASE {cases} ELSE TRUE END FROM {_WITH_ENTRY} {pk})"
        return sql, tuple(text for text in self._texts for _ in range(2))


def _numbers(texts: Sequence[str]) -> list[int]:
    return [number for text in texts if (number := task_number(text.removeprefix("#"))) is not None]


def match(values: Sequence[str], *, is_negated: bool) -> Q:
    """Returns the condition that a task holds every value or, if negated, none."""
    texts = [*dict.fromkeys(value.casefold() for value in values)]
    if is_negated:
        return Q(_Holds(texts, is_negated=True))
    groups = (texts[start::_MOST_LOOKUPS] for start in range(_MOST_LOOKUPS))
    narrowings = (text_planning.may_hold([" ".join(each)], _numbers(each)) for each in groups)
    return Q(*filter(None, narrowings), _Holds(texts, is_negated=False))
