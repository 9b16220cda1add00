"""Fills a data folder through the recorder, with a skewed month of ended tasks. Arguments: FIRST LAST SEED"""

import json
import random
import sys
import time
import uuid
from datetime import timedelta

import django

django.setup()

from django.utils import timezone  # noqa: E402

from benchmarks.calls import prose  # noqa: E402
from tasks_bridge import audit, recorder  # noqa: E402
from tasks_bridge.models import Agent, AuditEntry, Server  # noqa: E402
from tasks_bridge.observations import Caller, Observation  # noqa: E402
from tasks_bridge.protocol import facts  # noqa: E402

first, last, seed = map(int, sys.argv[1:])
chance, now = random.Random(seed + first), timezone.now()
servers, agents = list(Server.objects.all()), list(Agent.objects.all())


def skewed(most):
    return min(int(chance.paretovariate(1)), most)


def life_of(number):
    server, caller = servers[skewed(len(servers)) - 1].pk, Caller(agents[skewed(len(agents)) - 1].pk, "2026-07-28")
    wire_id, at = json.dumps(uuid.uuid4().hex), now - timedelta(days=29) * (last - number) / (last - first)
    arguments = json.dumps({"order": f"order-{number}", "text": prose(chance, 100 * skewed(10_000))})
    call = facts.Call("tools/call", f"tool_{skewed(40)}", arguments)
    result = facts.Result(json.dumps({"content": [{"type": "text", "text": prose(chance, 100 * skewed(10_000))}]}))
    ending = (
        facts.Snapshot("failed", error='{"code":1}')
        if chance.random() < 0.05
        else facts.Snapshot("completed", result=result)
    )
    steps = [facts.Seen(wire_id, facts.Snapshot("working", f"step {step}")) for step in (1, 2)]
    for fact in (
        facts.Created(wire_id, uuid.uuid4().hex, call, facts.Snapshot("working")),
        *steps,
        facts.Seen(wire_id, ending),
    ):
        at += timedelta(seconds=chance.lognormvariate(0, 0.7))
        yield Observation(server, fact, at, at, caller)


spent = 0
for start in range(first, last, 250):
    numbers = range(start, min(start + 250, last))
    observations = [observation for number in numbers for observation in life_of(number)]
    started = time.perf_counter()
    recorder.record(observations)
    spent += time.perf_counter() - started
    audit.append([AuditEntry(at=now, actor="seed", action="task.cancel", task=number) for number in numbers])
print(4 * (last - first) / spent)
