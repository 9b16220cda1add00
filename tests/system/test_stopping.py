"""Stopping on purpose, and what is left to the others."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil
import pytest
import redis

from tests.support.agent import NEW, OLD, http_client
from tests.support.cluster import await_warning
from tests.support.processes import eventually
from tests.support.scripted import open_stream

pytestmark = pytest.mark.one_store


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_streams_end_at_once_and_a_call_in_flight_is_finished_and_recorded(start_tasklens, scripted, how):
    lens, server = start_tasklens(), scripted(NEW)
    may_answer = asyncio.Event()

    async def endless(_, request):
        await open_stream(request)
        await server.loop.create_future()

    async def slow(*_):
        await may_answer.wait()

    server.on |= {"GET": endless, "subscriptions/listen": endless, "tools/call": slow}
    agent = lens.agent(lens.add_server(server.url), NEW)
    with agent.http.stream("GET", agent.url), agent.stream("subscriptions/listen", {}), ThreadPoolExecutor() as threads:
        call = threads.submit(agent.start, "slow")
        eventually(lambda: any(received.method == "tools/call" for received in server.received))
        lens.process.popen.send_signal(how)
        lens.process.wait_for(lambda: "Waiting up to 25 s for calls in flight: 1." in lens.process.output)
        server.loop.call_soon_threadsafe(may_answer.set)
        assert (call.result(), lens.process.popen.wait(15)) == ("task-1", 0)
    assert lens.sql("SELECT tool FROM tasks_bridge_task") == [("slow",)]
    assert "ERROR" not in lens.process.output
    assert {path.stat().st_mode & 0o077 for path in (lens.data, *lens.data.iterdir())} == {0}


@pytest.mark.parametrize(("env", "interrupts"), [({"TASKLENS_DRAIN_SECONDS": "3"}, 1), ({}, 2)])
def test_a_call_that_goes_on_is_cut_at_the_limit_or_a_second_interrupt(start_tasklens, scripted, env, interrupts):
    lens, server = start_tasklens(env=env), scripted(NEW)
    server.on["tools/call"] = lambda *_: asyncio.sleep(60)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(lens.agent(lens.add_server(server.url), NEW).request, "tools/call")
        eventually(lambda: any(received.method == "tools/call" for received in server.received))
        for _ in range(interrupts):
            lens.process.popen.send_signal(signal.SIGINT)
            eventually(lambda: "calls in flight" in lens.process.output)
        assert lens.process.popen.wait(15) == 0
    assert "the gateway stopped" in call.result()["error"]["message"]


def test_a_worker_that_stops_hands_its_work_back_and_ticks_do_not_pile_up(cluster, scripted):
    node, worker, server = cluster.add_node(), cluster.add("worker"), scripted()
    cluster.add("beat")
    name = node.add_server(server.url)
    server.on["tasks/get"] = lambda *_: asyncio.sleep(60)
    agent = node.agent(name, OLD)
    started = [agent.start("work") for _ in range(30)]
    eventually(lambda: len(server.ours("tasks/get")) >= 16)
    assert worker.stop(signal.SIGTERM) == 0
    assert node.sql("SELECT count(*), count(leased_until) FROM tasks_bridge_watch") == [(len(started), 0)]
    await_warning(node, "no worker is running")
    with redis.Redis.from_url(cluster.redis.url) as broker:
        eventually(lambda: broker.llen("tasklens") == 20, 30)
        eventually(lambda: node.get("/system")["poll_lag"] > 20, 30, every=1)
        assert broker.llen("tasklens") == 20
    lines = [json.loads(line) for part in (node.process, *cluster.parts) for line in part.output.splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "logger", "host", "pid", "message")}


def test_what_a_full_disk_kept_in_memory_is_recorded_at_a_stop(cluster, scripted):
    node = cluster.add_node()
    agent = node.agent(node.add_server(scripted().url), OLD)
    psutil.Process(node.process.popen.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    agent.start("held_in_memory")
    await_warning(node, "can't use its journal")
    assert node.process.stop(signal.SIGTERM) == 0
    assert node.sql("SELECT tool FROM tasks_bridge_task") == [("held_in_memory",)]


def test_a_node_that_is_stopping_still_answers_on_an_idle_connection(cluster):
    node = cluster.add_node()
    with contextlib.closing(HTTPConnection("127.0.0.1", node.port)) as idle:
        idle.request("GET", "/healthz")
        idle.getresponse().read()
        node.process.popen.send_signal(signal.SIGTERM)
        eventually(lambda: refuses(node.port))
        time.sleep(2)
        idle.request("GET", "/healthz")
        assert idle.getresponse().headers["connection"] == "close"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_new_connection_to_a_node_that_is_stopping_is_answered_or_refused_and_never_cut(cluster, workers):
    node, answered = cluster.add_node("--workers", workers), []

    def call_until_refused():
        with contextlib.suppress(ConnectionRefusedError):
            while True:
                with contextlib.closing(HTTPConnection("127.0.0.1", node.port, timeout=20)) as connection:
                    connection.request("GET", "/mcp/nothing")
                    answered.append(connection.getresponse().status)

    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call_until_refused) for _ in range(8)]
        eventually(lambda: len(answered) > 100)
        os.killpg(node.process.popen.pid, signal.SIGTERM)
        assert [caller.exception() for caller in callers] == [None] * 8


def test_the_processes_of_a_killed_supervisor_give_up_the_port(cluster):
    node = cluster.add_node("--workers", "2")
    node.process.popen.kill()
    eventually(lambda: refuses(node.port))
    eventually(lambda: node.sql("SELECT is_stopped FROM tasks_bridge_pulse") == [(True,), (True,)])


def test_a_node_starts_without_the_database_only_on_a_recent_copy_of_the_same_one(cluster, scripted):
    node, server = cluster.add_node(), scripted()
    name = node.add_server(server.url, headers={"X-Api-Key": "planted"})
    node.agent(name, OLD)
    node.process.stop()
    cluster.postgres.stop()
    copy = node.data / "last-known.sealed"
    assert b"planted" not in copy.read_bytes()

    def refusal(**env):
        return node.run("web", "--port", "0", env=env, check=False, timeout=60).stderr

    assert "DATABASE_URL" in refusal(DATABASE_URL=cluster.postgres.url)
    node.start()
    assert node.agent(name, OLD).start("work") == "task-1"
    assert http_client().post(f"{node.url}/mcp/added-since/{node.key}").status_code == 503
    node.process.stop()
    os.utime(copy, (0, 0))
    assert "DATABASE_URL" in refusal()
