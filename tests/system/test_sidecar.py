"""`tasklens sidecar`, in front of real and scripted servers."""

import asyncio
import contextlib
import gzip
import json
import os
import resource
import signal
import socket
import sqlite3
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web
from websockets.sync.server import serve

from tasks_bridge.capture.reporting import wire
from tasks_bridge.common.threads import start_thread
from tests.support.agent import BOTH, NEW, OLD, Agent, http_client
from tests.support.processes import eventually, free_port
from tests.support.scripted import DONE, await_polls

TOKEN = "planted-credential-of-an-agent"


def with_ordinary_tools(server):
    async def answer(received, _):
        if received.params["name"] == "hang":
            await asyncio.sleep(600)
        return None if received.params["name"] == "task" else {"result": DONE}

    server.on["tools/call"] = answer
    return server


def only_for(server, token):
    def guard(received, _):
        if received.headers.get("authorization") != f"Bearer {token}":
            return web.Response(status=401)

    server.on |= {"tasks/get": guard, "tasks/cancel": guard, "tasks/result": guard}
    return server


@pytest.mark.parametrize("name", ["ts1", "ts2", "fastmcp4"])
def test_a_real_servers_tasks_and_calls_are_seen_polled_and_cancelled(lens, start_peer, start_sidecar, name):
    peer = start_peer(name)
    sidecar = start_sidecar(lens, peer)
    agent = Agent(sidecar.url, peer.version, {"baggage": "user.id=u42"})
    tool, arguments, text = peer.finishing()
    finishing, lasting = agent.start(tool, arguments), agent.start(*peer.lasting())
    waiting = agent.begin_call("block", {"seconds": 60})
    done = lens.task(sidecar.name, finishing, status="completed", source="sidecar", client="test-client 1.2")
    assert done["labels"] == {"user.id": "u42", "sidecar.host": socket.gethostname()}
    assert text in json.dumps(agent.result(finishing))
    lens.task(sidecar.name, finishing, outcome="succeeded")
    lens.cancel(lens.task(sidecar.name, lasting))
    lens.task(sidecar.name, lasting, outcome="cancelled")
    lens.cancel(lens.call(sidecar.name, tool="block"))
    assert waiting.result(20)[-1]["result"]["isError"]
    lens.call(sidecar.name, outcome="cancelled")
    assert lens.get(f"/servers/{sidecar.name}")["transport"] == "sidecar"


@pytest.mark.one_store
def test_every_path_and_header_passes_as_it_is_and_nothing_of_tasklens_is_served(lens, scripted, start_sidecar):
    server = scripted(NEW)
    sidecar = start_sidecar(lens, server)
    reply_headers = {"Location": "http://elsewhere.invalid/a", "Set-Cookie": "a=b; Path=/; Secure", "X-Own": "1"}
    server.on["GET"] = server.on["POST"] = lambda *_: web.Response(status=302, headers=reply_headers, text="moved")
    sent = {"host": "mcp.example.com", "origin": "https://app.example.com", "x-forwarded-proto": "https"}
    for method, path, body in (
        ("GET", "/.well-known/oauth-protected-resource/mcp?a=%2F&b", b""),
        ("GET", "/healthz", b""),
        ("GET", "/api/v1/tasks", b""),
        ("GET", "//other.invalid/x%2Fy", b""),
        ("POST", "/token", b"grant_type=refresh_token&refresh_token=x"),
        ("POST", "/mcp", b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"sent_elsewhere"}}'),
    ):
        reply = http_client().request(method, sidecar.origin + path, headers=sent, content=body)
        received = server.received[-1]
        assert (received.verb, received.path, received.body) == (method, path, body)
        assert sent.items() <= received.headers.items()
        assert (reply.status_code, reply.text) == (302, "moved")
        assert {name: reply.headers[name] for name in reply_headers} == reply_headers
        assert "content-security-policy" not in reply.headers
    with socket.create_connection(("127.0.0.1", sidecar.port)) as connection:
        connection.sendall(f"GET {lens.url}/api/v1/tasks HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 302")
    listening = [c.laddr for c in psutil.Process(sidecar.process.popen.pid).net_connections() if c.status == "LISTEN"]
    assert listening == [("127.0.0.1", sidecar.port)]
    with_ordinary_tools(server)
    Agent(sidecar.url, NEW).call("quick")
    lens.call(sidecar.name, tool="quick")
    assert len(lens.tasks(f"server:{sidecar.name}")) == 1
    assert lens.get(f"/servers/{sidecar.name}")["unobserved"] == 0
    assert "own URL" in http_client().post(f"{lens.url}/mcp/{sidecar.name}/{lens.key}").text


@pytest.mark.one_store
def test_the_sdk_signs_in_for_the_servers_own_url(lens, scripted, issuer, start_sidecar, call_with_sdk):
    server = scripted()
    sidecar = start_sidecar(lens, server)
    server.url = sidecar.url
    issuer.protect(server)
    guard = server.on["POST"]
    server.on["tools/call"] = lambda *request: guard(*request) or {"result": DONE}
    hello = {"protocolVersion": OLD, "capabilities": {}, "serverInfo": {"name": "protected", "version": "1"}}
    server.on["initialize"] = lambda *request: guard(*request) or {"result": hello}
    assert call_with_sdk(sidecar.url) == DONE
    ((token, audience),) = issuer.tokens.items()
    assert (issuer.grants, audience) == (["authorization_code"], sidecar.url)
    lens.call(sidecar.name, tool="work", client="test 1", outcome="succeeded")
    assert token.encode() not in sidecar.on_disk()


@pytest.mark.parametrize("version", BOTH)
def test_agents_notice_no_outage_and_tasks_outlast_a_killed_sidecar(start_tasklens, scripted, start_sidecar, version):
    lens, server = start_tasklens(restarts=True), only_for(with_ordinary_tools(scripted(version)), TOKEN)
    sidecar = start_sidecar(lens, server)
    agent = Agent(sidecar.url, version, token=TOKEN)
    before, _ = agent.start("task"), agent.begin_call("hang")
    lens.call(sidecar.name, tool="hang")
    lens.process.stop()
    meanwhile = agent.start("task")
    assert [agent.call("quick")["result"] for _ in range(20)] == [DONE] * 20
    sidecar.process.stop()
    assert TOKEN.encode() not in sidecar.on_disk()
    server.finish(before)
    sidecar.start(), lens.start()
    lens.task(sidecar.name, before, status="completed")
    lens.cancel(lens.task(sidecar.name, meanwhile))
    lens.task(sidecar.name, meanwhile, outcome="cancelled")
    assert "sidecar was killed" in lens.call(sidecar.name, "tool:hang", outcome="lost")["note"]
    assert len(lens.tasks("tool:quick")) == 20


def test_replicas_share_a_name_and_each_reaches_its_own_tasks(lens, scripted, start_sidecar):
    servers = [with_ordinary_tools(scripted(NEW)) for _ in range(2)]
    servers[1].ids = iter(["of-the-second"])
    first = start_sidecar(lens, servers[0])
    second = start_sidecar(lens, servers[1], first.name)
    ids = [Agent(sidecar.url, NEW).start("task") for sidecar in (first, second)]
    for server, task_id in zip(servers, ids, strict=True):
        await_polls(server, task_id, 1)
        assert {received.params["taskId"] for received in server.ours()} == {task_id}
    waiting = Agent(second.url, NEW).begin_call("hang")
    lens.cancel(lens.call(first.name))
    assert waiting.result(20)[-1]["result"]["isError"]

    # Replicas may share their tasks, and one may go for good.
    seen_by_both = Agent(first.url, NEW).start("task")
    servers[1].tasks |= servers[0].tasks
    assert Agent(second.url, NEW).status(seen_by_both) == "working"
    assert first.process.stop(signal.SIGTERM) == 0
    await_polls(servers[1], seen_by_both, 1)
    lens.cancel(lens.task(first.name, seen_by_both))
    lens.task(first.name, seen_by_both, outcome="cancelled")
    eventually(lambda: lens.sql("SELECT 1 FROM tasks_bridge_watch WHERE problem LIKE 'Its sidecar isn''t%'"))
    assert Agent(second.url, NEW).status(ids[0]) == "working"
    await_polls(servers[1], ids[0], 1)
    lens.cancel(lens.task(first.name, ids[0]))
    lens.task(first.name, ids[0], outcome="cancelled")


@pytest.mark.one_store
def test_a_block_holds_after_a_restart_without_tasklens_and_spares_other_paths(start_tasklens, scripted, start_sidecar):
    lens, server = start_tasklens(), with_ordinary_tools(scripted(NEW))
    sidecar = start_sidecar(lens, server)
    agent = Agent(sidecar.url, NEW)
    agent.call("harmless")
    lens.call(sidecar.name)
    lens.post("/blocks", reason="not today", server=sidecar.name, tool="harmful")
    assert "not today" in str(eventually(lambda: (r := agent.call("harmful")["result"]).get("isError") and r))
    eventually(lambda: lens.get("/blocks")["items"][0]["refused"] == 1)
    lens.process.stop(), sidecar.process.stop(), sidecar.start()
    disguised = ' {"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"harmful"}}'
    assert "not today" in http_client().post(sidecar.url, content=disguised).text
    assert Agent(sidecar.url, NEW).call("harmless")["result"] == DONE
    assert http_client().post(f"{sidecar.origin}/token", data={"a": "b"}).status_code == 202
    packed = {"content": gzip.compress(b"\x08\x96\x01"), "headers": {"content-encoding": "gzip"}}
    for upload in (packed, {"content": "[INFO] hello"}, {"content": '{"a":1}\n{"a":2}'}):
        # The scripted server fails on some of these, which shows that it got them.
        assert "a block is in force" not in http_client().post(f"{sidecar.origin}/upload", **upload).text
    for unclear in (disguised + "}", disguised.replace("tools/", "\\u0074ools\\/") + "}"):
        assert "a block is in force" in http_client().post(sidecar.url, content=unclear).text


@pytest.mark.one_store
def test_tasklens_gets_no_credential_and_can_ask_only_about_a_callers_own_task(scripted, start_sidecar):
    server, heard, sockets, port = with_ordinary_tools(scripted(OLD)), [], [], free_port()

    def as_tasklens(connection):
        connection.send(wire.pack(wire.Settings(label_headers=("authorization", "mcp-session-id", "x-user"))))
        sockets.append(connection)
        for data in connection:
            heard.append(message := wire.to_tasklens(data))
            if isinstance(message, wire.Report):
                connection.send(wire.pack(wire.Recorded(1, 1)))

    def ask(request_id, method, **params):
        request = json.dumps({"id": request_id, "method": method, "params": params}).encode()
        sockets[0].send(wire.pack(wire.Request(wire.as_caller(created.caller.access, request))))

    def entries():
        return [wire.decode_entry(body) for each in heard if isinstance(each, wire.Report) for _, body in each.entries]

    with serve(as_tasklens, "127.0.0.1", port) as listening:
        start_thread("tasklens", listening.serve_forever)
        sidecar = start_sidecar(SimpleNamespace(url=f"http://127.0.0.1:{port}", key="tl_key_x"), server)
        eventually(lambda: list(sidecar.data.rglob("*.json")))
        agent = Agent(sidecar.url, OLD, {"x-user": "ann"}, TOKEN)
        task_id = agent.start("task")
        (created,) = eventually(lambda: [entry for entry in entries() if hasattr(entry.fact, "snapshot")])
        server.finish(task_id, {"content": [{"type": "text", "text": f"you are {TOKEN}"}]})
        ask("tool", "tools/call", name="task", taskId=task_id)
        ask("list", "tasks/list", taskId=task_id)
        ask("other", "tasks/get", taskId="another-callers")
        ask("own", "tasks/result", taskId=task_id)
        eventually(lambda: any(getattr(each, "request_id", "") == "own" for each in heard))
        sidecar.process.stop()
    assert [(received.method, received.headers["authorization"]) for received in server.ours()] == [
        ("tasks/result", f"Bearer {TOKEN}")
    ]
    assert json.loads(created.fact.call.labels) == {"x-user": "ann"}
    assert "you are" in str(heard)
    for secret in (TOKEN, agent.http.headers["mcp-session-id"]):
        assert secret not in str(heard) and secret.encode() not in sidecar.on_disk()


@pytest.mark.one_store
@pytest.mark.parametrize("way", ["sidecar", "gateway"])
def test_a_credential_that_the_server_quotes_is_stored_nowhere(lens, scripted, start_sidecar, way):
    server, secrets = scripted(NEW), ("plantedtokenofwords", "plantedcookieofwords", "plantedqueryofwords")
    quoted = f"refused {' and '.join(secrets)} in darkmode"
    failing = {"result": {"content": [{"type": "text", "text": quoted}], "isError": True}}
    replies = {"refused": web.Response(status=401, text=quoted), "failing": failing}
    server.on["tools/call"] = lambda received, _: replies.get(received.params["name"])
    sidecar = start_sidecar(lens, server) if way == "sidecar" else None
    name = sidecar.name if sidecar else lens.add_server(server.url)
    url = sidecar.url if sidecar else f"{lens.url}/mcp/{name}/{lens.key}"
    agent = Agent(f"{url}?k={secrets[2]}", NEW, {"Cookie": f"a={secrets[1]}; theme=darkmode"}, secrets[0])
    with agent.stream("tools/call", {"name": "refused"}) as refusal:
        assert refusal.read().decode() == quoted
    assert agent.call("failing")["result"] == failing["result"]
    server.finish(task_id := agent.start("task"), failing["result"])
    rows = [lens.call(name, f"tool:{tool}") for tool in replies] + [lens.task(name, task_id, outcome="tool_error")]
    assert all("darkmode" in str(row) for row in rows)
    for secret in secrets:
        assert secret not in str(rows) and not (sidecar and secret.encode() in sidecar.on_disk())


@pytest.mark.one_store
def test_a_failed_write_and_a_corrected_name_lose_nothing(lens, scripted, start_sidecar):
    server = with_ordinary_tools(scripted(NEW))
    sidecar = start_sidecar(lens, server, lens.add_server(server.url))
    eventually(lambda: "belongs to an HTTP server" in sidecar.process.output)
    process, agent = psutil.Process(sidecar.process.popen.pid), Agent(sidecar.url, NEW)
    process.rlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    agent.call("while_full")
    eventually(lambda: "can't write" in sidecar.process.output)
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    agent.call("afterwards")
    assert sidecar.process.stop(signal.SIGTERM) == 0
    sidecar.name += "-corrected"
    sidecar.start()
    eventually(lambda: {row["tool"] for row in lens.tasks(f"server:{sidecar.name}")} == {"while_full", "afterwards"})


def make_old(folder):
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))


@pytest.mark.one_store
def test_a_sidecar_on_a_new_port_sends_what_its_server_left_behind(lens, scripted, start_sidecar):
    server = with_ordinary_tools(scripted(NEW))
    cut_off = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}", key=lens.key)
    old = start_sidecar(cut_off, server)
    other = start_sidecar(cut_off, server, data=old.data)
    task_id = Agent(old.url, NEW).start("task")
    Agent(old.url, NEW).call("ours"), Agent(other.url, NEW).call("another_servers")
    old.process.stop(), other.process.stop()
    make_old(old.data)
    new = start_sidecar(lens, server, old.name, data=old.data)
    lens.call(old.name, tool="ours", outcome="succeeded")
    server.finish(task_id)
    assert Agent(new.url, NEW).status(task_id) == "completed"
    lens.task(old.name, task_id, tool="task", status="completed")
    assert sorted(row["tool"] for row in lens.tasks(f"server:{old.name}")) == ["ours", "task"]


@pytest.mark.one_store
def test_old_credentials_are_erased_from_every_spool_though_tasklens_is_away(lens, scripted, start_sidecar):
    server = scripted(NEW)
    own = start_sidecar(lens, server)
    renamed = start_sidecar(lens, server, data=own.data)
    for sidecar in (own, renamed):
        lens.task(sidecar.name, Agent(sidecar.url, NEW, token=TOKEN).start("task"))
        sidecar.process.stop()
    sealed = []
    for path in own.data.rglob("*.sqlite3"):
        with contextlib.closing(sqlite3.connect(path, autocommit=True)) as spool:
            sealed += spool.execute("UPDATE credentials SET used_at = used_at - 7 * 86400 RETURNING sealed").fetchall()
    assert [text.encode() in own.on_disk() for (text,) in sealed] == [True, True]
    make_old(own.data)
    own.env["TASKLENS_URL"] = f"http://127.0.0.1:{free_port()}"
    own.start()
    eventually(lambda: not any(text.encode() in own.on_disk() for (text,) in sealed))


@pytest.mark.one_store
def test_a_restart_during_the_drain_keeps_the_tasks_and_a_server_that_is_down_shows(lens, scripted, start_sidecar):
    server, may_answer = scripted(NEW), asyncio.Event()

    async def answer(received, _):
        if received.params["name"] == "slow":
            await may_answer.wait()
            return {"result": DONE}

    server.on["tools/call"] = answer
    sidecar = start_sidecar(lens, server)
    before, slow = Agent(sidecar.url, NEW).start("task"), Agent(sidecar.url, NEW).begin_call("slow")
    lens.call(sidecar.name, tool="slow")
    (old := sidecar.process).popen.terminate()
    eventually(lambda: "LISTEN" not in [each.status for each in old.family[0].net_connections()])
    sidecar.start()
    meanwhile = Agent(sidecar.url, NEW).start("task")
    server.loop.call_soon_threadsafe(may_answer.set)
    assert slow.result(20)[-1]["result"] == DONE and old.popen.wait(20) == 0
    for task_id in (before, meanwhile):
        server.finish(task_id)
        lens.task(sidecar.name, task_id, outcome="succeeded")
    lens.call(sidecar.name, tool="slow", outcome="succeeded")
    assert lens.get(f"/servers/{sidecar.name}")["health"] == "Seen through a sidecar"
    server.stop()
    eventually(lambda: lens.get(f"/servers/{sidecar.name}")["health"] == "Unreachable")
    server.start()
    where = f"WHERE name = '{sidecar.name}'"
    sidecar.process.stop()
    lens.sql(f"UPDATE tasks_bridge_server SET reached_at = '2020-01-01 00:00:00', failed_at = NULL {where}")
    assert lens.get(f"/servers/{sidecar.name}")["health"] == "No sidecar is reporting"


@pytest.mark.one_store
def test_a_mistaken_command_says_what_is_wrong(lens):
    for key, upstream, words in (
        ("", "http://127.0.0.1:9001", "TASKLENS_KEY isn't set"),
        ("k", "127.0.0.1:9001", "must look like"),
        ("k", "http://127.0.0.1:9001/mcp", "only a scheme, host and port"),
        ("k", "http://localhost:9000", "own address"),
    ):
        arguments = ("sidecar", "--server", "s", "--port", "9000", "--upstream", upstream)
        assert words in lens.run(*arguments, env={"TASKLENS_KEY": key}, check=False).stderr
