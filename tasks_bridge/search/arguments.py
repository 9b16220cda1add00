"""Defines what `args.PATH:` and `label.NAME:` match: a whole value, a prefix, or a comparison of numbers."""

import difflib
import re
from decimal import Decimal

from django.db.models import Q
from django.db.models.functions import Substr

from tasks_bridge.models import SearchEntry, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.privacy import NOT_STORED
from tasks_bridge.protocol.redaction import REDACTED, redact_text
from tasks_bridge.search import indexing, ranges, text_planning
from tasks_bridge.search.entries import NUMBER, has_entry, has_line, has_number
from tasks_bridge.search.syntax import Term

ARGUMENTS, LABELS = "args.", "label."
_RECENT_TASKS = 200
_RANGE = re.compile(rf"{NUMBER}\.\.{NUMBER}")
_SHORT_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")
_NOT_STORED_LINE = indexing.exact_line("", jsontext.parse(NOT_STORED))
_THOUSANDS = re.compile(r"(?:^[<>]=?|\.\.)-?[0-9]{1,3},[0-9]{3}|^[0-9]{1,3},[0-9]{3}\.\.")
# These look like patterns or numbers that the language doesn't have, and so would be taken literally.
_NEAR_MISS = re.compile(r"\*.|^[='‘`]|^\.\.[0-9]|[0-9][a-z]?\.\.|^0[0-9]{2}$", re.IGNORECASE)


def path_of(field: str) -> str:
    """Returns the path under which a field's values are indexed, or empty text for any other kind of field."""
    if field.startswith(LABELS) and field != LABELS:
        return indexing.LABEL_PATH + field.removeprefix(LABELS)
    return field.removeprefix(ARGUMENTS) if field.startswith(ARGUMENTS) else ""


def _number(text: str) -> Decimal:
    if not re.fullmatch(NUMBER, text):
        raise ValueError(f"“{text}” isn't a number. To match text that starts with < or >, put it in quotes.")
    return Decimal(text)


def match(term: Term, *, may_narrow: bool) -> Q:
    """Returns the condition that a task has any of the values or, for an exclusion, may have. Raises ValueError."""
    path, starts, within = path_of(term.field), set[str](), []
    any_value = indexing.prefix_line(path, "")
    for value, is_quoted in zip(term.values, term.quoted, strict=True):
        if not is_quoted and (value.startswith(("<", ">")) or _RANGE.fullmatch(value.lower())):
            within.append(ranges.number_bounds(value.lower(), _number))
        elif not is_quoted and value.endswith("*"):
            if len(value.casefold()) > indexing.LONGEST_PLAIN + 1:
                raise ValueError(f"A prefix can have {indexing.LONGEST_PLAIN} characters at most.")
            starts.add(indexing.prefix_line(path, value[:-1]))
        else:
            starts.add(indexing.exact_line(path, value) + "\n")
        if term.negated:
            starts |= {indexing.exact_line(path, each) + "\n" for each in _may_be_stored_as(value, is_quoted)}
            starts.add(_NOT_STORED_LINE + "\n")
    is_within = has_number(any_value, within) if within else Q()
    found = has_entry(has_line(starts) | is_within)
    return text_planning.may_hold([any_value] if within else sorted(starts)) & found if may_narrow else found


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
    if path_of(term.field):
        any_value = term._replace(values=("*",), quoted=(False,), negated=False)
        with_path = allowed.rows(Task).filter(match(any_value, may_narrow=True))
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
