"""Finds the tasks that a rule has yet to act on."""

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from tasks_bridge.health.staleness import LATE
from tasks_bridge.models import Rule, RuleMatch, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.models.choices import CANCEL_UNDER_WAY
from tasks_bridge.protocol.facts import Trouble
from tasks_bridge.protocol.privacy import ERASED, NOT_STORED
from tasks_bridge.search import kinds
from tasks_bridge.search.finding import matching_stored
from tasks_bridge.search.planning import starting_from
from tasks_bridge.search.syntax import parse

_WATCHED = "SELECT task_id FROM tasks_bridge_watch"
_CHANGED = "SELECT task_id FROM tasks_bridge_taskevent WHERE id > %s"
_NEW = "SELECT id FROM tasks_bridge_task WHERE id > %s"
# Each condition finds tasks that lack a value, and comes with the query fields that read it. Free text has no field.
_UNKNOWN = (
    ({"tool", "args", "label", ""}, Q(method="")),
    ({"args", "label", ""}, Q(payload__arguments__in=(NOT_STORED, ERASED))),
    ({"agent"}, Q(agent=None)),
    ({"client"}, Q(client="")),
)


def query_of(rule: Rule) -> str:
    """Returns the rule's query, with the kind written out if the rule cancels."""
    return kinds.for_cancelling(rule.query) if rule.cancels else rule.query


def matching_live(allowed: AllowedServers, query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return matching_stored(allowed, query).filter(starting_from(_WATCHED, []), ended_at=None)


def _cannot_be_evaluated(query: str) -> Q:
    """`-args.env:prod` is meant to spare production, and a task whose call we never saw may be that."""
    negated = {term.field.partition(".")[0] for term in parse(query) if term.negated}
    unknown = [condition for fields, condition in _UNKNOWN if negated & fields]
    # A task that we leave alone for its agent's rate limit can still be read when a rule needs it.
    is_failing = Q(watch__failures__gt=0) & ~Q(watch__trouble=Trouble.RATE_LIMITED)
    return Q(is_failing, *unknown, _connector=Q.OR)


def without_exempt_tasks(tasks: QuerySet[Task], query: str, *, cancels: bool) -> QuerySet[Task]:
    awake = tasks.filter(snoozed_until=None)
    return awake.exclude(_cannot_be_evaluated(query)) if cancels else awake


def _matching_lately(rule: Rule) -> QuerySet[Task]:
    """An ended task is judged as it ends, and so the history is never searched."""
    lately = starting_from(f"{_WATCHED} UNION ALL {_CHANGED} UNION ALL {_NEW}", [rule.after_event, rule.after_task])
    tasks = matching_stored(AllowedServers(rule.made_in), rule.query).filter(lately)
    return tasks.exclude(ended_at__lt=rule.ended_from, changed_at__lt=rule.ended_from)


def _asks_for_new_errors(query: str) -> bool:
    terms = (term for term in parse(query) if term.field == "error" and not term.negated)
    return any({value.casefold() for value in term.values} == {"new"} for term in terms)


def candidates(rule: Rule) -> QuerySet[Task]:
    """Raises QueryError."""
    if rule.cancels:
        tasks = matching_live(AllowedServers(rule.made_in), query_of(rule)).exclude(cancel__in=CANCEL_UNDER_WAY)
    else:
        tasks = _matching_lately(rule).exclude(watch__poll_at__lt=timezone.now() - LATE, watch__failures=0)
    if rule.paused_on:
        tasks = tasks.exclude(server__name__in=list(rule.paused_on))
    done = RuleMatch.objects.filter(rule=rule, action=rule.action, is_dry=rule.is_dry)
    if _asks_for_new_errors(rule.query):
        # Another task becomes the first of a group if it is recorded late, or if the first one leaves the group.
        group = OuterRef("error_group")
        tasks = tasks.filter(~Exists(done.filter(Q(error_group=group) | Q(task__error_group=group))))
    tasks = without_exempt_tasks(tasks, rule.query, cancels=rule.cancels)
    return tasks.filter(~Exists(done.filter(task=OuterRef("pk"))))
