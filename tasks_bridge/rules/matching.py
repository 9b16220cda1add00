"""Which tasks a rule has yet to act on."""

from django.db.models import Exists, OuterRef, QuerySet

from tasks_bridge.models import Rule, RuleMatch, Task
from tasks_bridge.models.words import CANCEL_UNDER_WAY
from tasks_bridge.scope import Scope
from tasks_bridge.search.finding import matching
from tasks_bridge.search.rarity import starting_from

_WATCHED = "SELECT task_id FROM tasks_bridge_watch"
_CHANGED = "SELECT task_id FROM tasks_bridge_taskevent WHERE id > %s"


def matching_live(scope: Scope, query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return matching(scope, query).filter(starting_from(_WATCHED, []), ended_at=None)


def _matching_lately(rule: Rule) -> QuerySet[Task]:
    """An ended task is judged as it ends, and so the history is never searched."""
    lately = starting_from(f"{_WATCHED} UNION ALL {_CHANGED}", [rule.after_event])
    tasks = matching(Scope(rule.made_in), rule.query).filter(lately)
    return tasks.exclude(ended_at__lt=rule.armed_at, changed_at__lt=rule.armed_at)


def candidates(rule: Rule) -> QuerySet[Task]:
    """Raises QueryError."""
    if rule.cancels:
        tasks = matching_live(Scope(rule.made_in), rule.query).exclude(cancel__in=CANCEL_UNDER_WAY)
    else:
        tasks = _matching_lately(rule)
    done = RuleMatch.objects.filter(rule=rule, task=OuterRef("pk"), action=rule.action, is_dry=rule.is_dry)
    return tasks.filter(~Exists(done), snoozed_until=None)
