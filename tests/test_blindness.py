import os
import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from tasks_bridge import pulse
from tasks_bridge.blindness import blindness
from tasks_bridge.models import AuditEntry, Outage, Pulse, Server, Watch
from tasks_bridge.scope import EVERYWHERE, Scope
from tasks_bridge.system import Lag, system

NOW = timezone.now()


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


@pytest.fixture
def healthy(db):
    for role, node, journal in (("gateway", "a", "A"), ("gateway", "b", "B"), ("poller", "w", ""), ("beat", "t", "")):
        Pulse.objects.create(role=role, node=node, journal=journal, started_at=ago(9999), at=NOW, current_at=NOW)


GONE = {"at": ago(60), "current_at": ago(60)}


@pytest.mark.parametrize(
    ("node", "change", "words", "age"),
    [
        ("w", GONE, "no worker is running", 60),
        ("w", {"is_stopped": True}, "no worker is running", 0),
        ("w", {"current_at": ago(30)}, "its workers are behind", 30),
        ("t", GONE, "beat isn't running", 0),
        ("t", {"current_at": ago(9), "problem": "x"}, "beat can't reach Redis", 0),
        ("b", {"current_at": ago(45), "backlog": 9}, "on b is behind with recording", 45),
        ("b", {"current_at": ago(3), "problem": "disk is full"}, "can't use its journal: disk is full", 3),
        ("b", GONE, "node b is gone", 60),
        ("b", {"is_stopped": True, "backlog": 3}, "node b is gone", 0),
        ("b", {"clock_lead": 20}, "clock of b is 20 s ahead of", None),
    ],
)
def test_each_cause_is_named_with_the_age_of_what_is_shown(healthy, node, change, words, age):
    Pulse.objects.filter(node=node).update(**change)
    (found,) = blindness(EVERYWHERE, NOW)
    assert words in found.words and found.since == (None if age is None else ago(age))


def test_what_costs_no_truth_raises_no_warning(healthy):
    Pulse.objects.create(role="gateway", node="replaced", journal="A", **GONE)
    Pulse.objects.create(role="gateway", node="retired", journal="C", is_stopped=True, **GONE)
    Pulse.objects.create(role="poller", node="taken over", **GONE)
    Pulse.objects.create(role="beat", node="second", **GONE)
    assert blindness(EVERYWHERE, NOW) == []


def test_a_missing_worker_is_named_while_its_leases_last(healthy):
    Pulse.objects.create(role="poller", node="killed", at=ago(20))
    assert "killed went missing" in blindness(EVERYWHERE, NOW)[0].words


def test_late_polls_name_their_server_to_those_who_may_see_it(healthy, story):
    story.create()
    Watch.objects.update(poll_at=ago(50))
    assert blindness(EVERYWHERE, NOW) == [("late_polls", "Polls are running late, most of all on billing.", ago(50))]
    assert system(EVERYWHERE).lags == [Lag("billing", 1, ago(50))]
    assert (blindness(Scope("other"), NOW), system(Scope("other")).lags) == ([], [])
    Server.objects.update(problem="Can't connect")
    assert blindness(EVERYWHERE, NOW) == []


def test_a_restart_with_the_same_host_and_pid_keeps_the_outage(db):
    here = {"node": socket.gethostname(), "pid": os.getpid()}
    Pulse.objects.create(role="poller", **here, started_at=ago(999), at=ago(300), current_at=ago(300))
    heart = pulse.Heart()
    heart.vitals(pulse.Role.POLLER)
    heart.beat()
    heart.done_up_to(pulse.Role.POLLER, timezone.now())
    heart.beat()
    assert Outage.objects.get().started_at == ago(300)


def test_a_heart_records_the_outage_before_it_and_the_node_that_never_came_back(db):
    Pulse.objects.create(role="gateway", node="replaced", journal="A", at=ago(300), current_at=ago(300))
    Pulse.objects.create(role="gateway", node="lost", journal="B", at=ago(90_000), current_at=ago(90_000))
    for pid, backlog in ((1, 2), (2, 0)):
        retired = {"node": "retired", "journal": "C", "is_stopped": True, "at": ago(400 - pid)}
        Pulse.objects.create(role="gateway", pid=pid, backlog=backlog, **retired)
    heart = pulse.Heart()
    heart.vitals(pulse.Role.GATEWAY).journal = "A"
    heart.done_up_to(pulse.Role.GATEWAY, timezone.now())
    heart.beat(), heart.beat()
    assert (Outage.objects.get().started_at, Pulse.objects.get().clock_lead) == (ago(300), pytest.approx(0, abs=0.1))
    assert AuditEntry.objects.get(action="history.gap").target == "web node lost"
