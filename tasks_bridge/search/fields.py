"""Defines what each field of the query language matches."""

import difflib
import operator
import re
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from functools import reduce
from typing import NamedTuple

from django.db.models import Q

from tasks_bridge.models import Agent, Attention, Cancel, Kind, Outcome, Server, Source, Tally, Task, Tool
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.models.tasks import NOT_BY_GATEWAY
from tasks_bridge.search import ranges, text_planning
from tasks_bridge.search.planning import starting_from
from tasks_bridge.search.syntax import task_number
from tasks_bridge.storage.rows import distinct_values, distinct_values_sql

STATUSES = ("working", "input_required", "completed", "failed", "cancelled")
STATES = {
    "live": Q(outcome=""),
    "ended": ~Q(outcome=""),
    "stuck": Q(attention__gt=0),
    "snoozed": Q(snoozed_until__isnull=False),
    "unnamed": Q(tool=""),
    "notable": Q(is_quick=False),
}
_CLOCK_SKEW = timedelta(minutes=10)
_FIRST_OF_EACH_GROUP = f"""SELECT
    (SELECT id FROM tasks_bridge_task WHERE error_group = value ORDER BY ended_at, id LIMIT 1)
    FROM ({distinct_values_sql(Task, "error_group")}) AS error_groups"""
_MIRRORED = {"gt": "lt", "gte": "lte", "lt": "gt", "lte": "gte"}


class Context(NamedTuple):
    now: datetime
    negated: bool
    allowed: AllowedServers
    # This says whether the term may be looked up in an index first.
    may_narrow: bool


type Match = Callable[[Collection[str], Context], Q]


class Field(NamedTuple):
    about: str
    # This function gives the condition that a task has any of a term's values.
    match: Match
    # This function gives the values to suggest.
    examples: Callable[[AllowedServers], Iterable[str]] = lambda allowed: ()


def _any_value(match: Callable[[str, Context], Q]) -> Match:
    return lambda values, context: reduce(operator.or_, (match(value, context) for value in values))


def _unknown(what: str, value: str, known: Iterable[str]) -> ValueError:
    known = list(known)
    if close := difflib.get_close_matches(value.casefold(), known, 1):
        return ValueError(f"There is no {what} “{value}”. Did you mean {close[0]}?")
    return ValueError(f"There is no {what} “{value}”." + (f" Try {', '.join(known)}." if 0 < len(known) < 11 else ""))


def _one_of(what: str, about: str, options: dict[str, Q]) -> Field:
    def match(value: str, context: Context) -> Q:
        if value.casefold() not in options:
            raise _unknown(what, value, options)
        return options[value.casefold()]

    return Field(about, _any_value(match), lambda allowed: options)


def _named(what: str, about: str, model: type[Server | Agent]) -> Field:
    def match(value: str, context: Context) -> Q:
        if ids := list(context.allowed.rows(model).filter(name__iexact=value).values_list("pk", flat=True)):
            return Q(**{f"{what}__in": ids})
        raise _unknown(what, value, names(context.allowed))

    def names(allowed: AllowedServers) -> list[str]:
        return list(allowed.rows(model).values_list("name", flat=True).distinct())

    return Field(about, _any_value(match), names)


def _tool_names(allowed: AllowedServers) -> Iterable[str]:
    return allowed.rows(Tool).order_by("name").values_list("name", flat=True).distinct()[:2000]


@_any_value
def _tool(value: str, context: Context) -> Q:
    folded = value.casefold()
    tools = context.allowed.rows(Tool).filter(
        Q(folded__startswith=folded[:-1]) if folded.endswith("*") else Q(folded=folded)
    )
    names = set(tools.values_list("name", flat=True)[:501])
    # A tool may not have run yet. But leaving out a misspelt one would match more than was meant.
    if context.negated and not names:
        raise _unknown("tool", value, _tool_names(context.allowed))
    return Q(tool__in=names if len(names) < 500 else tools.values("name"))


@_any_value
def _status(value: str, context: Context) -> Q:
    folded = value.casefold()
    kinds = set(context.allowed.rows(Tally).values_list("status", "outcome").distinct())
    known = {kind for kind in kinds if kind[0].casefold() == folded}
    # A server may have a status of its own that we haven't seen yet.
    if (
        not known
        and folded not in STATUSES
        and (context.negated or difflib.get_close_matches(folded, STATUSES, 1, 0.8))
    ):
        raise _unknown("status", value, STATUSES)
    # The outcome adds nothing to the meaning, but has an index.
    return Q(status__in={status for status, _ in known}, outcome__in={outcome for _, outcome in known})


@_any_value
def _client(value: str, context: Context) -> Q:
    condition = Q(
        client__in=[
            name for name in distinct_values(Task, "client") if name and name.casefold().startswith(value.casefold())
        ]
    )
    if context.negated and not context.allowed.rows(Task).filter(condition).exists():
        raise _unknown("client", value, ())
    return condition


def _before(now: datetime, bounds: dict[str, float]) -> dict[str, datetime]:
    return {_MIRRORED[lookup]: now - timedelta(seconds=value) for lookup, value in bounds.items()}


def _ago(column: str, bounds: dict[str, float], now: datetime) -> Q:
    return Q(**{f"{column}__{lookup}": at for lookup, at in _before(now, bounds).items()})


def _duration(values: Collection[str], context: Context) -> Q:
    lengths = [*map(ranges.length_bounds, values)]
    ended = (Q(**{f"duration__{lookup}": seconds for lookup, seconds in bounds.items()}) for bounds in lengths)
    running = (_ago("created_at", bounds, context.now) for bounds in lengths)
    return reduce(operator.or_, ended) | (Q(outcome="", ended_at=None) & reduce(operator.or_, running))


def _moment(column: str) -> Match:
    @_any_value
    def match(value: str, context: Context) -> Q:
        if re.search(r"\d ?[a-su-y]", value, re.IGNORECASE) and not re.search(r"\d{4}-", value):
            bounds = _before(context.now, ranges.length_bounds(value))
        else:
            bounds = ranges.moment_bounds(value)
        condition = Q(**{f"{column}__{lookup}": at for lookup, at in bounds.items()})
        latest = bounds.get("lt") or bounds.get("lte")
        if latest and latest < context.now and column != "created_at":
            # This bound adds nothing to the meaning, but is on the column that orders the list.
            condition &= Q(created_at__lt=latest + _CLOCK_SKEW)
        return condition

    return match


def _id(values: Collection[str], context: Context) -> Q:
    ours = [number for value in values if (number := task_number(value)) is not None]
    theirs = [value for value in values if task_number(value) is None]
    condition = Q(pk__in=ours) | Q(task_id__in=theirs)
    # A call's request id is in no index but that of text.
    return text_planning.may_hold([*map(str.casefold, theirs)], ours) & condition if context.may_narrow else condition


@_any_value
def _trace(value: str, context: Context) -> Q:
    if not re.fullmatch(r"[0-9a-f]{32}", trace := value.casefold()):
        raise ValueError("A trace's id has 32 hexadecimal digits.")
    # The second condition is the index's own, without which a planner may not use it.
    return Q(trace_id=trace, trace_id__gt="")


@_any_value
def _session(value: str, context: Context) -> Q:
    """A session's id is as good as a credential, so a session is named by one of its tasks."""
    task = context.allowed.rows(Task).filter(pk=value).first() if task_number(value) else None
    if task is None or not task.has_session:
        raise ValueError("Give the number of a task or call that was made in a session.")
    return Q(scope=task.scope, server=task.server_id, agent=task.agent_id)


@_any_value
def _error(value: str, context: Context) -> Q:
    if value.casefold() == "new":
        return starting_from(_FIRST_OF_EACH_GROUP, ())
    if not re.fullmatch(r"[0-9a-fA-F]{16}", value):
        raise ValueError("Give new, or a group's id from the Errors page. To search an error's text, put it in quotes.")
    return Q(error_group=int.from_bytes(bytes.fromhex(value), signed=True))


def _with_bit(reason: Attention) -> Q:
    return Q(attention__gt=0, attention__in=[mask for mask in range(1 << len(Attention)) if mask & reason.bit])


def _values(column: str, values: list[str]) -> dict[str, Q]:
    return {value: Q(**{column: value}) for value in values}


FIELDS = {
    "is": _one_of("state", "Live, ended, stuck, snoozed, notable (not a quick call), or of an unnamed tool", STATES),
    "kind": _one_of("kind", "A task, or an ordinary call", _values("kind", Kind.values)),
    "attention": _one_of(
        "reason for attention",
        "Why it looks stuck",
        {"any": Q(attention__gt=0), **{r.value: _with_bit(r) for r in Attention}, "none": Q(attention=0)},
    ),
    "server": _named("server", "The server's name", Server),
    "tool": Field("The tool; end with * to match a prefix", _tool, _tool_names),
    "agent": _named("agent", "The agent's name", Agent),
    "status": Field("The server's last word", _status, lambda allowed: STATUSES),
    "outcome": _one_of(
        "outcome",
        "How it ended",
        {**_values("outcome", Outcome.values), "any": STATES["ended"], "none": STATES["live"]},
    ),
    "cancel": _one_of(
        "cancel state",
        "The state of its cancel",
        {
            **{state: Q(cancel=state, cancel__gt="") for state in Cancel.values},
            "any": Q(cancel__gt=""),
            "none": Q(cancel=""),
        },
    ),
    "source": _one_of(
        "source",
        "How it became known",
        {s: Q(source=s) & (Q() if s == Source.GATEWAY else NOT_BY_GATEWAY) for s in Source.values},
    ),
    "client": Field("The client software, by its start", _client),
    "age": Field(
        "Time since it was created",
        _any_value(lambda value, context: _ago("created_at", ranges.length_bounds(value), context.now)),
        lambda allowed: (">5m", ">1h", "<5m", "1h..1d"),
    ),
    "duration": Field("How long it ran, or has run", _duration, lambda allowed: (">30s", ">5m", "<1s", "1m..5m")),
    "created": Field("A UTC date or range, or how long ago", _moment("created_at"), lambda allowed: ("<1h", "<1d")),
    "changed": Field("When it last changed", _moment("changed_at"), lambda allowed: ("<1m", ">5m")),
    "ended": Field("When it ended", _moment("ended_at"), lambda allowed: ("<1h", "<1d")),
    "id": Field("Our number for it, or the server's id", _id),
    "trace": Field("The id of its trace", _trace),
    "session": Field("The number of another task in its session", _session),
    "error": Field("An error group's id, or new for the first of each group", _error, lambda allowed: ("new",)),
}
