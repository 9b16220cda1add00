import json
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge import recorder
from tasks_bridge.actions import rules
from tasks_bridge.actions.authorisation import Actor, Conflict, Forbidden, Refused
from tasks_bridge.actions.tasks import snooze_task
from tasks_bridge.models import (
    Action,
    AuditEntry,
    Delivery,
    Heartbeat,
    Receiver,
    Rule,
    RuleMatch,
    ServerChange,
    Task,
    Watch,
)
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol import facts
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.recorder import commands, pruning, server_changes
from tasks_bridge.recorder.batch import open_batch
from tasks_bridge.rules import enforcing
from tasks_bridge.rules.visibility import visible_rules
from tests.support.agent import NEW
from tests.support.cluster import await_calm
from tests.support.processes import eventually
from tests.support.story import Story

OPERATOR = Actor("olga", "operator")


def now_in(story):
    return (timezone.now() - story.start).total_seconds()


def tick(is_watching=True, late=None):
    now = timezone.now()
    Heartbeat.objects.all().delete()
    for role in ("poller", "beat") * is_watching:
        Heartbeat.objects.create(role=role, node="here", at=now, current_at=now)
    Watch.objects.update(poll_at=now + timedelta(minutes=1))
    Watch.objects.filter(task=late).update(poll_at=now - timedelta(minutes=1))
    Rule.objects.exclude(due_at=None).update(due_at=now)
    enforcing.run_due()


def hung(story, name="t", **more):
    story.create(name, **more)
    return story.poll(now_in(story), name)


def cancelled():
    return list(Action.objects.values_list("task__task_id", flat=True))


def alerts_after_a_while():
    RuleMatch.objects.update(at=F("at") - timedelta(seconds=11))
    tick()
    return [json.loads(message) for message in Delivery.objects.order_by("pk").values_list("message", flat=True)]


@pytest.fixture(autouse=True)
def receiver(request):
    if "story" in request.fixturenames:
        request.getfixturevalue("db")
        return Receiver.objects.create(name="on-call", topics=["rule"])


def live(query, action="cancel", cap=None, actor=COMMAND_LINE):
    return rules.add_rule(actor, "tidy up", query, action, "live", cap)


def test_a_rule_that_fails_holds_back_no_earlier_rules_alert(story, monkeypatch):
    hung(story)
    first = rules.add_rule(COMMAND_LINE, "a", "attention:silent", "notify", "live")
    tick()
    rules.add_rule(COMMAND_LINE, "b", "attention:silent", "notify", "live")
    monkeypatch.setattr(enforcing, "_run", lambda rule, *_: rule == first or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        alerts_after_a_while()
    assert Delivery.objects.count() == 1


def test_a_dry_run_records_what_it_would_do_and_acts_once_it_is_live(story):
    task, rule = hung(story), rules.add_rule(OPERATOR, "tidy up", "attention:silent", "cancel")
    tick(), tick()
    assert (cancelled(), alerts_after_a_while()) == ([], [])
    assert [event.message for event in task.events.filter(kind="rule")] == [
        "rule:tidy up would have cancelled this task, but is a dry run. "
        "No change for 1 h. The server has shown no progress for it, so it may be at work. "
        "Have the tool report a message: FastMCP doesn't pass on numbers alone. "
        "Its agent hasn't asked about it for 1 h."
    ]
    rules.change_rule(COMMAND_LINE, rule, {"mode": "live"})
    story.poll(now_in(story))
    tick(), tick()
    logged = AuditEntry.objects.filter(actor="rule:tidy up").values_list("action", "result", "task")
    assert list(logged.order_by("pk")) == [("task.cancel", "dry_run", task.pk), ("task.cancel", "requested", task.pk)]
    assert [alert["title"] for alert in alerts_after_a_while()] == ["Rule “tidy up” asked to cancel 1 task"]


def test_a_cancel_waits_for_a_fresh_reading_which_may_acquit_the_task(story):
    for name in ("recovers", "hangs", "unreachable"):
        story.create(name), story.poll(3000, name)
    story.poll(now_in(story), "unreachable", failure=Failure(Trouble.DOWN, "no"))
    live("attention:silent")
    tick()
    due = Watch.objects.filter(poll_at__lte=timezone.now()).values_list("task__task_id", flat=True)
    assert (cancelled(), set(due)) == ([], {"recovers", "hangs"})
    story.poll(now_in(story), "recovers", message="moving again"), story.poll(now_in(story), "hangs")
    tick()
    assert cancelled() == ["hangs"]


@pytest.mark.parametrize("action", ["cancel", "notify"])
def test_a_rule_spares_what_is_snoozed_or_out_of_its_scope_and_waits_while_data_is_stale(story, action):
    snooze_task(OPERATOR, hung(story, "snoozed"), 60, "")
    hung(Story("other", "other-bot"), "elsewhere"), hung(story, "plain")
    live("is:live", action, actor=Actor("ada", "admin", allowed=AllowedServers("billing")))
    tick(is_watching=False)
    assert not RuleMatch.objects.exists()
    tick()
    assert [match.task.task_id for match in RuleMatch.objects.all()] == ["plain"]


def test_past_its_cap_a_rule_pauses_itself_and_says_so(story):
    for number in range(5):
        hung(story, f"t{number}")
    rule = live("is:live", cap=3)
    tick(), tick()
    rule.refresh_from_db()
    assert (len(cancelled()), rule.due_at, "cap of 3" in rule.why_paused) == (3, None, True)
    assert [(alert["type"], alert["count"]) for alert in alerts_after_a_while()] == [
        ("rule.matched", 3),
        ("rule.paused", 1),
    ]
    rules.resume_rule(COMMAND_LINE, rule)
    story.poll(now_in(story), "t3"), story.poll(now_in(story), "t4")
    tick()
    assert sorted(cancelled()) == [f"t{number}" for number in range(5)]


def test_500_tasks_that_get_stuck_over_some_seconds_make_one_message_without_payloads(story):
    names, rule = [f"t{number}" for number in range(500)], live("attention:silent", "notify")
    Receiver.objects.create(name="only another rule", topics=["rule"], rules=[rule.pk + 1])
    Receiver.objects.create(name="only servers", topics=["server"])
    said = {"message": "private words"}
    recorder.record([story.creation(name, arguments={"card": "private value"}, **said) for name in names])
    for part in (names[:200], names[200:]):
        recorder.record([story.sighting(now_in(story), name, **said) for name in part])
        tick()
    (alert,) = alerts_after_a_while()
    assert (alert["count"], "private" in json.dumps(alert)) == (500, False)
    first = alert["items"][0]
    assert (first["path"], first["why"][:18]) == (f"/tasks/{story.task('t0').pk}", "No change for 1 h.")
    assert first["since"].startswith(story.start.isoformat()[:19])


def test_an_ended_task_is_judged_as_it_ends_and_the_history_is_left_alone(story):
    story.run("before", 5, status="failed"), story.create("later")
    live("outcome:failed", "notify")
    tick()
    story.poll(now_in(story), "later", status="failed", error="{}")
    for _ in range(3):
        Rule.objects.update(next_event_at=story.start)
        tick()
    assert [(match.task.task_id, match.why) for match in RuleMatch.objects.all()] == [
        ("later", "Its outcome is failed.")
    ]
    assert Rule.objects.get().after_event == enforcing.newest_ids()[0]


def test_a_rule_notifies_of_calls_that_were_never_seen_live(story):
    story.call("history", 0.1, tool="delete_customer")
    rules.add_rule(COMMAND_LINE, "Deletions", "tool:delete_customer", "notify", mode="live")
    for name in "ab":
        story.call(name, 0.1, at=now_in(story), tool="delete_customer")
    tick()
    (message,) = alerts_after_a_while()
    assert message["count"] == 2


def test_a_slow_servers_reading_counts_and_another_servers_late_polls_hold_nothing_up(story):
    task, late = story.create(), Story("late", "other-bot").create()
    seen = facts.Seen('"t"', facts.Snapshot("working"))
    used = Watch.objects.get(pk=task.pk).access
    recorder.record([story.observation(seen, now_in(story), now_in(story) - 8, task=task.pk, used=used)])
    live("is:live"), rules.add_rule(COMMAND_LINE, "tell", "is:live", "notify")
    tick(late=late)
    assert [match.task for match in RuleMatch.objects.all()] == [task, task]


@pytest.mark.parametrize("term", ["-args.env:prod", "-tool:export", "-prod", "-client:test"])
def test_a_task_is_not_cancelled_for_lacking_what_nobody_saw(story, term):
    story.create("named", tool="other"), story.create("export", arguments={"env": "prod"})
    Task.objects.update(client="test"), Task.objects.filter(task_id="named").update(client="another")
    recorder.record([story.sighting(0, "unnamed")])
    story.poll(now_in(story), "named"), story.poll(now_in(story), "unnamed")
    live(f"is:live {term}")
    tick()
    assert cancelled() == ["named"]


def test_a_dry_run_that_paused_itself_acts_once_live_and_a_new_name_forgets_nothing(story):
    hung(story, "one"), hung(story, "two")
    rule = rules.add_rule(COMMAND_LINE, "trial", "-outcome:succeeded", "notify", cap=1)
    tick()
    assert Rule.objects.get().due_at is None
    rule = rules.change_rule(COMMAND_LINE, Rule.objects.get(), {"mode": "live", "cap_per_hour": 9})
    story.poll(now_in(story), "two", status="failed", error="{}")
    rules.change_rule(COMMAND_LINE, rule, {"name": "renamed"})
    tick()
    assert RuleMatch.objects.filter(is_dry=False).count() == 2


def test_a_rule_goes_on_once_no_task_has_the_argument_that_it_excludes(story):
    story.run("old", 1, arguments={"label": "keep"})
    rule = live("is:live -args.label:keep")
    pruning.remove_tasks("task", timezone.now(), 10)
    hung(story)
    rules.change_rule(COMMAND_LINE, rule, {"name": "Renamed"})
    tick()
    assert cancelled() == ["t"]


def test_a_new_error_group_alerts_once_though_an_earlier_failure_is_recorded_later(story):
    live("error:new", "notify")
    for name, at in (("second", 5), ("first", 0)):
        story.run(name, 1, at=now_in(story) + at, status="failed")
        tick()
    assert [match.task.task_id for match in RuleMatch.objects.all()] == ["second"]


def test_the_losses_of_one_deploy_alert_once(story):
    def lose(name):
        story.create(name)
        commands.give_up_all(story.server, "Its session is gone.")
        tick()

    def deploy(before, after):
        with open_batch([story.server.pk]) as batch:
            server_changes.version_changed(batch, story.server.pk, timezone.now(), before, after)
        tick()

    live("error:new", "notify")
    lose("before it is noticed")
    # During a rolling deploy, two versions answer in turn.
    for versions in (("old", "new"), ("new", "old")):
        deploy(*versions), lose(f"after {versions}")
    ServerChange.objects.filter(message__contains="old to new").update(at=story.start)
    lose("near only the last change")
    ServerChange.objects.update(at=story.start)
    lose("found much later")
    assert [match.task.task_id for match in RuleMatch.objects.all()] == ["before it is noticed"]
    story.run("another error", 1, at=now_in(story), status="failed")
    tick()
    assert RuleMatch.objects.count() == 2


def test_a_limited_operator_sees_and_pauses_the_rules_of_their_servers(story):
    other, olga = Story("other", "other-bot"), Actor("olga", "operator", allowed=AllowedServers("billing"))
    rule = rules.add_rule(COMMAND_LINE, "For other_x and billing", "server:other,billing", "cancel", "live")
    rules.add_rule(COMMAND_LINE, "Elsewhere", "-server:billing", "notify")
    own = rules.add_rule(olga, "Mine", "age:>9d", "notify")
    shared, _ = visible_rules(olga.allowed)
    assert (shared.name, shared.query(rule.query)) == (f"Rule #{rule.pk}", "server:billing")
    with pytest.raises(Forbidden):
        rules.remove_rule(Actor("ada", "admin", allowed=olga.allowed), rule)

    rules.pause_rule(olga, rule)
    hung(story, "spared"), hung(other, "taken")
    tick()
    assert (cancelled(), shared.matches.count()) == (["taken"], 0)
    with pytest.raises(Forbidden):
        rules.resume_rule(olga, rule)
    rules.pause_rule(COMMAND_LINE, rule)
    rules.resume_rule(COMMAND_LINE, Rule.objects.get(pk=rule.pk))
    tick()
    assert cancelled() == ["taken"]
    rules.resume_rule(COMMAND_LINE, Rule.objects.get(pk=rule.pk))
    tick()
    assert cancelled() == ["taken", "spared"]
    rules.remove_rule(Actor("olga", "operator", allowed=AllowedServers("billing,other")), own)


def test_a_rule_whose_query_stops_working_pauses_instead_of_matching_more(story):
    hung(story), live("-agent:bot")
    type(story.agent).objects.update(name="renamed")
    tick()
    assert (cancelled(), "There is no agent" in Rule.objects.get().why_paused) == ([], True)


def test_an_operator_can_stop_a_live_rule_and_do_nothing_else_to_one(story):
    with pytest.raises(Forbidden):
        live("is:live", actor=OPERATOR)
    trial = rules.add_rule(OPERATOR, "trial", "is:live", "notify")
    with pytest.raises(Forbidden):
        rules.change_rule(OPERATOR, trial, {"mode": "live"})
    rule = rules.change_rule(COMMAND_LINE, trial, {"mode": "live", "action": "cancel"})
    assert rule.cap_per_hour == rules.DEFAULT_CAPS["cancel"]
    with pytest.raises(Conflict):
        rules.change_rule(OPERATOR, trial, {"query": "age:>1s"})
    rules.pause_rule(OPERATOR, rule)
    for change in (rules.resume_rule, rules.remove_rule, lambda *them: rules.change_rule(*them, {"mode": "dry_run"})):
        with pytest.raises(Forbidden):
            change(OPERATOR, rule)
    assert AuditEntry.objects.filter(action="rule.live", result="denied").count() == 5


@pytest.mark.parametrize(
    ("name", "query", "cap", "field"),
    [("", "a", 1, "name"), ("tidy up", "a", 1, "name"), ("x", " ", 1, "q"), ("x", "a", 0, "cap_per_hour")],
)
def test_a_bad_rule_is_refused_by_its_field(story, name, query, cap, field):
    live("is:live")
    with pytest.raises(Refused) as raised:
        rules.add_rule(OPERATOR, name, query, "cancel", cap=cap)
    assert raised.value.field == field


@pytest.mark.one_store
@pytest.mark.long
def test_with_two_workers_a_live_rule_cancels_each_hung_task_once_and_a_dry_run_sends_nothing(
    cluster, start_peer, scripted, inbox
):
    node, counting, real = cluster.add_node(), scripted(NEW), start_peer("ts2")
    cluster.add("worker"), cluster.add("worker"), cluster.add("beat")
    for name, server in (("real", real), ("counting", counting)):
        node.add_server(server.url, name=name, silent_after=1)
    node.post("/receivers", name="hook", url=inbox.url)
    await_calm(node)
    rule = node.post("/rules", name="hung", q="tool:hang attention:silent", action="cancel")
    assert (rule["mode"], rule["paused"]) == ("dry_run", False)
    agent = node.agent("counting", NEW)
    task_id, counted = node.agent("real", NEW).start("hang"), [agent.start("hang") for _ in range(20)]
    agent.start("other")
    eventually(lambda: len(node.get(f"/rules/{rule['id']}/matches")["items"]) == 21, 30)
    due = node.sql("SELECT due_at FROM tasks_bridge_rule")
    # The rule has run once more when it next falls due.
    eventually(lambda: node.sql("SELECT due_at FROM tasks_bridge_rule") != due)
    assert (counting.ours("tasks/cancel"), node.tasks("cancel:any"), node.get("/deliveries")["items"]) == ([], [], [])

    assert node.api.patch(f"/rules/{rule['id']}", json={"mode": "live"}).is_success
    task = node.task("real", task_id, outcome="cancelled", cancel="confirmed")
    assert [(entry["actor"], entry["result"]) for entry in node.audit(task)] == [
        ("rule:hung", result) for result in ("dry_run", "requested", "confirmed")
    ]
    assert "rule:hung asked to cancel: No change for" in str(task["events"])
    (alert,) = inbox.wait_for("rule.matched")
    assert (alert["data"]["count"], f"{node.url}/tasks/{task['id']}" in str(alert)) == (21, True)
    assert sorted(cancel.params["taskId"] for cancel in counting.ours("tasks/cancel")) == sorted(counted)
