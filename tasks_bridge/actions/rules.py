"""Manages rules. Operators may try a rule out. Only an admin makes it live, and any operator can stop it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import IntegrityError
from django.utils import timezone

from tasks_bridge.actions.authorisation import Actor, Conflict, Forbidden, Refused, Role, action, authorise, declare
from tasks_bridge.audit.changes import describe_changes
from tasks_bridge.models import Rule, RuleAction, RuleMode
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol.sanitising import sanitise_text
from tasks_bridge.rules.announcing import announce_matches
from tasks_bridge.rules.enforcing import newest_ids
from tasks_bridge.rules.matching import query_of
from tasks_bridge.rules.query_checks import check_can_act
from tasks_bridge.rules.visibility import RuleView
from tasks_bridge.search.contradictions import check_consistent
from tasks_bridge.search.finding import matching, matching_stored
from tasks_bridge.storage import broadcast
from tasks_bridge.storage.transactions import writing

MOST_RULES = 200
LONGEST_NAME = 80
LARGEST_CAP = 100_000
DEFAULT_CAPS = {RuleAction.CANCEL.value: 100, RuleAction.NOTIFY.value: 10_000}
SHARED = "This rule is for other servers too. You can only pause it for your own."
CHANGED = "Somebody has just changed this rule. Look at it again."
LIVE = declare("rule.live", Role.ADMIN)


class RuleDefinition(NamedTuple):
    name: str
    query: str
    action: str
    mode: str = RuleMode.DRY_RUN
    cap_per_hour: int | None = None


def check_query(allowed: AllowedServers, query: str, does: str) -> None:
    """Raises QueryError for a mistake in a query that has just been entered."""
    matching(allowed, query)
    check_consistent(query)
    check_can_act(allowed, query, cancels=does == RuleAction.CANCEL)


def _checked(
    actor: Actor, allowed: AllowedServers, definition: RuleDefinition, before: Rule | None = None
) -> dict[str, Any]:
    """Raises QueryError."""
    name, query, cap = " ".join(definition.name.split()), definition.query.strip(), definition.cap_per_hour
    if definition.mode == RuleMode.LIVE:
        authorise(actor, LIVE, name)
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise Refused(f"Give the rule a name of 1 to {LONGEST_NAME} printable characters.", "name")
    if not query:
        raise Refused("Say which tasks. For every live one, write is:live.", "q")
    if cap is not None and not 0 < cap <= LARGEST_CAP:
        raise Refused(f"The cap must be from 1 to {LARGEST_CAP:,} tasks an hour.", "cap_per_hour")
    if before and query in (before.query, query_of(before)) and definition.action == before.action:
        query = before.query
        matching_stored(allowed, query)
    else:
        check_query(allowed, definition.query, definition.action)
    return definition._replace(name=name, query=query, cap_per_hour=cap or DEFAULT_CAPS[definition.action])._asdict()


def _locked(rule: Rule) -> Rule:
    """Locks and reloads the rule. Raises Conflict if it has changed since the actor was authorised."""
    found = Rule.objects.filter(pk=rule.pk, changed_at=rule.changed_at).select_for_update(no_key=True).first()
    if found is None:
        raise Conflict(CHANGED)
    announce_matches(found, at_once=True)
    return found


def authorise_change(actor: Actor, rule: Rule) -> None:
    if RuleView(rule, actor.allowed).is_shared:
        actor.log("rule.change", target=rule.name, result="denied", detail=SHARED)
        raise Forbidden(SHARED)


def _authorise_if_live(actor: Actor, rule: Rule) -> None:
    if not rule.is_dry:
        authorise(actor, LIVE, rule)


def _reset_cursors(rule: Rule) -> Rule:
    rule.ended_from = timezone.now()
    rule.after_event, rule.after_task = rule.next_event, rule.next_task = newest_ids()
    return rule


def _resume(rule: Rule) -> Rule:
    rule.due_at = rule.counted_from = timezone.now()
    rule.why_paused = ""
    return _reset_cursors(rule)


def _describable(rule: Rule) -> dict[str, object]:
    mode = rule.get_mode_display()
    return {"name": rule.name, "query": rule.query, "action": str(rule.action), "mode": mode, "cap": rule.cap_per_hour}


def _store(actor: Actor, name: str, rule: Rule, changes: str = "") -> Rule:
    rule.changed_at, rule.changed_by = timezone.now(), actor.name
    try:
        rule.save()
    except IntegrityError:
        raise Conflict(f"There is already a rule named {rule}.", "name") from None
    detail = f"{rule.get_mode_display()}: {rule.action} {rule.query}, up to {rule.cap_per_hour:,} tasks an hour."
    actor.log(name, target=rule.name, detail=changes or sanitise_text(detail))
    broadcast.after_commit()
    return rule


@action("rule.add", Role.OPERATOR)
def add_rule(
    actor: Actor, name: str, query: str, does: str, mode: str = RuleMode.DRY_RUN, cap: int | None = None
) -> Rule:
    """Raises QueryError."""
    fields = _checked(actor, actor.allowed, RuleDefinition(name, query, does, mode, cap))
    with writing():
        if Rule.objects.count() >= MOST_RULES:
            raise Refused(f"There can be {MOST_RULES} rules at most.")
        return _store(actor, "rule.add", _reset_cursors(Rule(made_in=actor.allowed.text, **fields)))


@action("rule.change", Role.OPERATOR)
def change_rule(actor: Actor, rule: Rule, changes: Mapping[str, Any]) -> Rule:
    """The keys of `changes` are fields of RuleDefinition. Raises QueryError."""
    authorise_change(actor, rule)
    _authorise_if_live(actor, rule)
    if changes.get("action", rule.action) != rule.action:
        # A cap that suits alerts is far too high for cancels.
        changes = {"cap_per_hour": None, **changes}
    definition = RuleDefinition(*(getattr(rule, name) for name in RuleDefinition._fields))._replace(**changes)
    fields = _checked(actor, actor.allowed.shared_with(AllowedServers(rule.made_in)), definition, rule)
    with writing():
        why_paused, rule = rule.why_paused, _locked(rule)
        if rule.name != fields["name"]:
            rule.named_at = timezone.now()
        if rule.is_dry and fields["mode"] == RuleMode.LIVE:
            # Going live ends a pause, so it must be the one that the actor saw.
            if rule.why_paused not in ("", why_paused):
                raise Conflict(CHANGED)
            _resume(rule)
        elif any(getattr(rule, name) != fields[name] for name in ("query", "action", "mode")):
            _reset_cursors(rule)
        before = _describable(rule)
        # Its maker may have lost a server since, which the new query mustn't reach.
        rule.made_in = actor.allowed.shared_with(AllowedServers(rule.made_in)).text
        vars(rule).update(fields)
        return _store(actor, "rule.change", rule, describe_changes(before, _describable(rule)))


@action("rule.resume", Role.OPERATOR)
def resume_rule(actor: Actor, rule: Rule) -> None:
    """Ends a pause of the whole rule, which starts its hourly count again, or else those on the actor's servers.

    Raises QueryError.
    """
    _authorise_if_live(actor, rule)
    if rule.due_at is None:
        authorise_change(actor, rule)
        matching_stored(AllowedServers(rule.made_in), rule.query)
    with writing():
        was_paused, paused_on, rule = rule.due_at is None, rule.paused_on, _locked(rule)
        if not was_paused:
            ended = set(filter(actor.allowed.allows, paused_on))
            others = {server: by for server, by in rule.paused_on.items() if server not in ended}
            _set_paused_on(actor, rule, "rule.resume", others)
        elif rule.due_at is None:
            _store(actor, "rule.resume", _resume(rule))


@action("rule.pause", Role.OPERATOR)
def pause_rule(actor: Actor, rule: Rule) -> None:
    """A rule that is for other servers too goes on there."""
    with writing():
        if (view := RuleView(rule, actor.allowed)).is_shared:
            rule = _locked(rule)
            _set_paused_on(actor, rule, "rule.pause", {**dict.fromkeys(view.servers, actor.name), **rule.paused_on})
        elif Rule.objects.filter(pk=rule.pk).exclude(due_at=None).update(due_at=None, why_paused=f"By {actor.name}."):
            announce_matches(rule, at_once=True)
            actor.log("rule.pause", target=rule.name)
            broadcast.after_commit()


def _set_paused_on(actor: Actor, rule: Rule, name: str, paused_on: dict[str, str]) -> None:
    for server in sorted(paused_on.keys() ^ rule.paused_on.keys()):
        actor.log(name, server=server, target=rule.name)
    rule.paused_on = paused_on
    rule.save(update_fields=["paused_on"])
    broadcast.after_commit()


@action("rule.remove", Role.OPERATOR)
def remove_rule(actor: Actor, rule: Rule) -> None:
    """What the rule did stays in the audit log and on its tasks' timelines."""
    authorise_change(actor, rule)
    _authorise_if_live(actor, rule)
    with writing():
        _locked(rule).delete()
        actor.log("rule.remove", target=rule.name, detail=sanitise_text(f"{rule.action} {rule.query}"))
        broadcast.after_commit()
