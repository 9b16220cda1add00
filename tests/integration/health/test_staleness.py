import os
import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from tasks_bridge.health import heartbeats
from tasks_bridge.health.staleness import staleness_warnings
from tasks_bridge.health.system_status import Lag, system
from tasks_bridge.models import AuditEntry, Heartbeat, Outage, Server, Watch
from tasks_bridge.models.allowed_servers import ALL_SERVERS, AllowedServers

NOW = timezone.now()


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


@pytest.fixture
def healthy(db):
    for role, node, journal in (("gateway", "a", "A"), ("gateway", "b", "B"), ("poller", "w", ""), ("beat", "t", "")):
        Heartbeat.objects.create(role=role, node=node, journal=journal, started_at=ago(9999), at=NOW, current_at=NOW)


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
    Heartbeat.objects.filter(node=node).update(**change)
    (found,) = staleness_warnings(ALL_SERVERS, NOW)
    assert words in found.words and found.since == (None if age is None else ago(age))


def test_what_costs_no_truth_raises_no_warning(healthy):
    Heartbeat.objects.create(role="gateway", node="replaced", journal="A", **GONE)
    Heartbeat.objects.create(role="gateway", node="retired", journal="C", is_stopped=True, **GONE)
    Heartbeat.objects.create(role="poller", node="taken over", **GONE)
    Heartbeat.objects.create(role="beat", node="second", **GONE)
    assert staleness_warnings(ALL_SERVERS, NOW) == []


def test_a_missing_worker_is_named_while_its_leases_last(healthy):
    Heartbeat.objects.create(role="poller", node="killed", at=ago(20))
    assert "killed went missing" in staleness_warnings(ALL_SERVERS, NOW)[0].words


def test_late_polls_name_their_server_to_those_who_may_see_it(healthy, story):
    story.create()
    Watch.objects.update(poll_at=ago(50))
    assert staleness_warnings(ALL_SERVERS, NOW) == [
        ("late_polls", "Polls are running late, most of all on billing.", ago(50))
    ]
    assert system(ALL_SERVERS).lags == [Lag("billing", 1, ago(50))]
    assert (staleness_warnings(AllowedServers("other"), NOW), system(AllowedServers("other")).lags) == ([], [])
    Server.objects.update(problem="Can't connect")
    assert staleness_warnings(ALL_SERVERS, NOW) == []


def test_a_restart_with_the_same_host_and_pid_keeps_the_outage(db):
    here = {"node": socket.gethostname(), "pid": os.getpid()}
    Heartbeat.objects.create(role="poller", **here, started_at=ago(999), at=ago(300), current_at=ago(300))
    heartbeat_sender = heartbeats.HeartbeatSender()
    heartbeat_sender.status(heartbeats.Role.POLLER)
    heartbeat_sender.beat()
    heartbeat_sender.done_up_to(heartbeats.Role.POLLER, timezone.now())
    heartbeat_sender.beat()
    assert Outage.objects.get().started_at == ago(300)


def test_a_heart_records_the_outage_before_it_and_the_node_that_never_came_back(db):
    Heartbeat.objects.create(role="gateway", node="replaced", journal="A", at=ago(300), current_at=ago(300))
    Heartbeat.objects.create(role="gateway", node="lost", journal="B", at=ago(90_000), current_at=ago(90_000))
    for pid, backlog in ((1, 2), (2, 0)):
        retired = {"node": "retired", "journal": "C", "is_stopped": True, "at": ago(400 - pid)}
        Heartbeat.objects.create(role="gateway", pid=pid, backlog=backlog, **retired)
    heartbeat_sender = heartbeats.HeartbeatSender()
    heartbeat_sender.status(heartbeats.Role.GATEWAY).journal = "A"
    heartbeat_sender.done_up_to(heartbeats.Role.GATEWAY, timezone.now())
    heartbeat_sender.beat(), heartbeat_sender.beat()
    assert (Outage.objects.get().started_at, Heartbeat.objects.get().clock_lead) == (
        ago(300),
        pytest.approx(0, abs=0.1),
    )
    assert AuditEntry.objects.get(action="history.gap").target == "web node lost"
