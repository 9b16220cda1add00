"""Defines what `args.PATH:` and `label.NAME:` match: a whole value, a prefix, or a comparison of numbers."""

import difflib
import operator
import re
from decimal import Decimal
from typing import Any

from django.db.models import BooleanField, F, Func, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce, Substr

from tasks_bridge.models import SearchEntry, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.privacy import NOT_STORED
from tasks_bridge.protocol.redaction import REDACTED, redact_text
from tasks_bridge.search import indexing, ranges, text_planning
from tasks_bridge.search.syntax import Term

ARGUMENTS, LABELS = "args.", "label."
_RECENT_TASKS = 200
# Python and PostgreSQL read this pattern alike.
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]{1,3})?"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}")
_SHORT_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")
_NOT_STORED_LINE = indexing.exact_line("", jsontext.parse(NOT_STORED))
_THOUSANDS = re.compile(r"(?:^[<>]=?|\.\.)-?[0-9]{1,3},[0-9]{3}|^[0-9]{1,3},[0-9]{3}\.\.")
# These look like patterns or numbers that the language doesn't have, and so would be taken literally.
_NEAR_MISS = re.compile(r"\*.|^[='‘`]|^\.\.[0-9]|[0-9][a-z]?\.\.|^0[0-9]{2}$", re.IGNORECASE)
_SIGNS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class _HasNumber(Func):
    """Is true if a line that starts with `line` goes on with a number that meets every bound."""

    output_field = BooleanField()

    def __init__(self, line: str, bounds: dict[str, Decimal]) -> None:
        super().__init__(F("paths"))
        self._line, self._bounds = line, {_SIGNS[lookup]: str(bound) for lookup, bound in bounds.items()}

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        bounds = [part for bound in self._bounds.items() for part in bound]
        return f"has_number({paths}, %s{', %s' * len(bounds)})", (self._line, *bounds)

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> tuple[str, Any]:
        paths, _parameters = compiler.compile(self.source_expressions[0])
        meets = " AND ".join(f"value::numeric {sign} %s::numeric" for sign in self._bounds)
        sql = f"""EXISTS (SELECT FROM unnest(string_to_array({paths}, chr(10))) line, substr(line, %s::int) value
            WHERE starts_with(line, %s) AND CASE WHEN value ~ %s THEN {meets} END)"""
        return sql, (len(self._line) + 1, self._line, f"^{_NUMBER}$", *self._bounds.values())


def _has_number(paths: str, line: str, *bounds: str) -> bool:
    numbers = map(Decimal, re.findall(rf"\n{re.escape(line)}({_NUMBER})(?=\n)", paths))
    checks = [(_OPERATORS[sign], Decimal(bound)) for sign, bound in zip(bounds[::2], bounds[1::2], strict=True)]
    return any(all(check(number, bound) for check, bound in checks) for number in numbers)


def add_sqlite_functions(connection: Any, **_: Any) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_function("has_number", -1, _has_number, deterministic=True)


def has_entry(*conditions: Any, **lookups: str) -> Q:
    # Given EXISTS, PostgreSQL may first read every entry.
    found = SearchEntry.objects.filter(*conditions, task=OuterRef("pk"), **lookups).values_list(Value(True))
    return Q(Coalesce(Subquery(found), False, output_field=BooleanField()))


def has_text(text: str) -> Q:
    return has_entry(Q(text__contains=text) | Q(text="", paths__contains=text))


def path_of(field: str) -> str:
    """Returns the path under which a field's values are indexed, or empty text for any other kind of field."""
    if field.startswith(LABELS) and field != LABELS:
        return indexing.LABEL_PATH + field.removeprefix(LABELS)
    return field.removeprefix(ARGUMENTS) if field.startswith(ARGUMENTS) else ""


def _number(text: str) -> Decimal:
    if not re.fullmatch(_NUMBER, text):
        raise ValueError(f"“{text}” isn't a number. To match text that starts with < or >, put it in quotes.")
    return Decimal(text)


def match(path: str, value: str, *, is_quoted: bool, is_negated: bool) -> Q:
    """Raises ValueError."""
    conditions = []
    if not is_quoted and (value.startswith(("<", ">")) or _RANGE.fullmatch(value.lower())):
        line = indexing.prefix_line(path, "")
        conditions.append(_HasNumber(line, ranges.number_bounds(value.lower(), _number)))
    elif not is_quoted and value.endswith("*"):
        if len(value.casefold()) > indexing.LONGEST_PLAIN + 1:
            raise ValueError(f"A prefix can have {indexing.LONGEST_PLAIN} characters at most.")
        line = indexing.prefix_line(path, value[:-1])
    else:
        line = indexing.exact_line(path, value) + "\n"
    found = has_entry(*conditions, paths__contains=f"\n{line}")
    if not is_negated:
        return text_planning.may_hold(line) & found
    lines = {indexing.exact_line(path, each) for each in _may_be_stored_as(value, is_quoted)} | {_NOT_STORED_LINE}
    return found | has_entry(Q(*(Q(paths__contains=f"\n{each}\n") for each in sorted(lines)), _connector=Q.OR))


def _may_be_stored_as(value: str, is_quoted: bool) -> set[str]:
    """An exclusion spares every task that may have the value. Python writes 40000.0 where JavaScript writes 40000."""
    spellings = {REDACTED, redact_text(value)}
    if not is_quoted and _SHORT_NUMBER.fullmatch(value):
        spellings |= {written := str(float(value)), written.removesuffix(".0")}
    return spellings


def check_commas(term: Term) -> None:
    """A comma separates values, so `>40,000` would mean more than 40."""
    if path_of(term.field) and not term.quoted[0] and _THOUSANDS.search(",".join(term.values)):
        raise term.error("Write numbers without commas. A comma separates two values.")


def check_excluded_path(allowed: AllowedServers, term: Term) -> None:
    """Raises QueryError for an excluded path that no task has, because a misspelt one would spare nothing."""
    if path := path_of(term.field):
        with_path = allowed.rows(Task).filter(match(path, "*", is_quoted=False, is_negated=False))
        if not with_path.order_by("-pk").values("pk")[:1]:
            close = difflib.get_close_matches(term.field, recent_paths(allowed), 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise term.error(f"No task has {term.field}, so this would leave nothing out.{hint}")


def is_near_miss(term: Term, value: str) -> bool:
    is_meant = (value.isdigit() and len(term.values) == 1) or _RANGE.fullmatch(value.lower())
    return bool(path_of(term.field) and not is_meant and _NEAR_MISS.search(value))


def recent_paths(allowed: AllowedServers) -> dict[str, dict[str, None]]:
    """Returns the values that the newest tasks have, by the field that finds them."""
    found: dict[str, dict[str, None]] = {}
    newest = allowed.rows(SearchEntry).order_by("-pk").values_list(Substr("paths", 1, 2000), flat=True)
    for line in (line for paths in newest[:_RECENT_TASKS] for line in paths.split("\n")[1:-1]):
        path, _, value = line.partition("\t")
        field = (
            LABELS + path.removeprefix(indexing.LABEL_PATH)
            if path.startswith(indexing.LABEL_PATH)
            else ARGUMENTS + path
        )
        if re.fullmatch(r'[^\s:"]+', field):
            is_whole = value and not value.endswith(indexing.CONTINUES)
            found.setdefault(field, {}).update({value: None} if is_whole else {})
    return found
