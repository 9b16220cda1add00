"""Runs the rules that are due. A rule's row is locked while it acts, so any number of workers may."""

from datetime import datetime, timedelta
from functools import cache

from django.db.models import Max, Q, QuerySet
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.health.staleness import staleness_warnings
from tasks_bridge.models import Rule, RuleMatch, Task, TaskEvent, Watch
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.polling.urgent import poll_now
from tasks_bridge.recorder import commands
from tasks_bridge.rules import announcing
from tasks_bridge.rules.matching import candidates
from tasks_bridge.search.syntax import QueryError
from tasks_bridge.storage.transactions import writing

EVERY = timedelta(seconds=2)
# A task is cancelled only on a reading that came this recently.
FRESH = timedelta(seconds=3)
PAST_CAP = "More tasks matched than its cap"
_HOUR = timedelta(hours=1)
_AFTER_READING = timedelta(seconds=0.5)
_AT_ONCE = 1000
# This is longer than any transaction that writes events.
_COMMITTED_WITHIN = timedelta(seconds=20)


def newest_ids() -> tuple[int, int]:
    """Returns the ids of the newest event and the newest task."""
    event, task = (model.objects.aggregate(newest=Max("pk"))["newest"] or 0 for model in (TaskEvent, Task))
    return event, task


def in_last_hour(rule: Rule, now: datetime) -> Q:
    """Selects the matches that the rule made in its present mode."""
    return Q(rule=rule, at__gte=now - _HOUR, action=rule.action, is_dry=rule.is_dry)


def towards_cap(rule: Rule, now: datetime) -> int:
    return RuleMatch.objects.filter(in_last_hour(rule, now), at__gte=rule.counted_from).count()


def must_wait(allowed: AllowedServers, now: datetime) -> bool:
    """An agent's polls may be waiting in a journal, and then its task only seems abandoned."""
    return any(each.kind != "late_polls" for each in staleness_warnings(allowed, now))


def run_due() -> None:
    now = timezone.now()
    with writing():
        rules = list(Rule.objects.filter(due_at__lte=now).select_for_update(skip_locked=True, no_key=True))
        Rule.objects.filter(pk__in=[rule.pk for rule in rules]).update(due_at=now + EVERY)
    is_stale = cache(lambda allowed: must_wait(AllowedServers(allowed), now))
    newest, has_live_tasks = newest_ids(), Watch.objects.exists()
    waiting = set(RuleMatch.objects.filter(awaits_alert=True).values_list("rule", flat=True).distinct())
    for rule in rules:
        # Building a rule's query costs far more than learning that there is nothing for it to judge.
        has_news = not rule.cancels and newest != (rule.after_event, rule.after_task)
        if (has_live_tasks or has_news) and not is_stale(rule.made_in):
            try:
                _run(rule, now, newest)
            except QueryError as error:
                _pause(rule, f"Its query no longer works. {error.message}")
        if rule.pk in waiting:
            announcing.announce_matches(rule)


def _as_loaded(rule: Rule) -> QuerySet[Rule]:
    """Selects the rule, unless somebody has changed or paused it since it was loaded."""
    return Rule.objects.filter(pk=rule.pk, changed_at=rule.changed_at, paused_on=rule.paused_on, due_at__isnull=False)


def _run(rule: Rule, now: datetime, newest: tuple[int, int]) -> None:
    """`newest` must have been read before the call, so that every task up to it is judged."""
    if rule.cancels and not candidates(rule).exists():
        return
    while found := dict(_ready(rule).values_list("pk", "server")[:_AT_ONCE]):
        if not _act(rule, found):
            return
    if rule.cancels:
        _request_fresh_polls(rule)
    elif now - rule.next_event_at > _COMMITTED_WITHIN and newest != (rule.after_event, rule.after_task):
        passed = {"after_event": rule.next_event, "after_task": rule.next_task}
        with writing():
            _as_loaded(rule).update(**passed, next_event=newest[0], next_task=newest[1], next_event_at=now)


def _ready(rule: Rule) -> QuerySet[Task]:
    fresh = Q(watch__checked_at__gte=timezone.now() - FRESH, watch__doubt_at=None, watch__failures=0)
    return candidates(rule).filter(fresh if rule.cancels else Q()).order_by("pk")


def _request_fresh_polls(rule: Rule) -> None:
    """Asks the poller to read the tasks that match only by an older reading."""
    if stale := list(candidates(rule).values_list("pk", flat=True)[:_AT_ONCE]):
        now = timezone.now()
        with writing():
            _as_loaded(rule).update(due_at=now + _AFTER_READING)
            poll_now(Watch.objects.filter(pk__in=stale))


def _act(rule: Rule, found: dict[int, int]) -> bool:
    """Returns False if the rule should stop for now."""
    with writing():
        if not _as_loaded(rule).select_for_update(no_key=True):
            return False
        now = timezone.now()
        room = max(rule.cap_per_hour - towards_cap(rule, now), 0)
        with recorder.lock_servers(found.values()):
            # Under the servers' locks, nothing about these tasks can change between this check and the act.
            still = list(_ready(rule).filter(pk__in=list(found)).values_list("pk", flat=True))
            commands.apply_rule(rule, set(found.values()), set(still[:room]), now)
        if len(still) > room:
            _pause(rule, f"{PAST_CAP} of {rule.cap_per_hour:,} an hour.")
    return 0 < len(still) <= room


def _pause(rule: Rule, why: str) -> None:
    with writing():
        if _as_loaded(rule).update(due_at=None, why_paused=why):
            announcing.announce_pause(rule, why)
