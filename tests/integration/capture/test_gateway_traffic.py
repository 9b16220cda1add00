"""An agent must behave the same with the gateway as without."""

import asyncio
import gzip
import hashlib
import json
import socket
import threading
import zlib
from compression import zstd

import brotli
import httpx2
import pytest
from aiohttp import web

from tests.support.agent import BOTH, NEW, messages_in
from tests.support.processes import eventually
from tests.support.scripted import open_stream, sse

pytestmark = pytest.mark.one_store

MIB = 1024 * 1024
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "work", "task": {}}}


@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE", "PUT"])
def test_bytes_and_headers_pass_unchanged(connect, verb):
    server, _, agent = connect()
    body = b'\xff\x00 not { JSON "taskId"'
    reply_headers = [("X-Twice", "1"), ("X-Twice", "2"), ("WWW-Authenticate", 'Bearer realm="x"'), ("Server", "theirs")]
    server.on[verb] = lambda *_: web.Response(status=418, body=body[::-1], headers=reply_headers)
    response = agent.http.request(verb, f"{agent.url}?a=%2F&b", content=body, headers={"X-Custom": "a, b"})

    received = server.received[-1]
    assert (received.verb, received.path, received.body) == (verb, "/mcp?a=%2F&b", body)
    sent = {
        name: value for name, value in response.request.headers.items() if name not in ("tasklens-key", "connection")
    }
    assert received.headers == {**sent, "host": f"127.0.0.1:{server.port}"}
    assert (response.status_code, response.content) == (418, body[::-1])
    assert [
        pair for pair in response.headers.multi_items() if pair[0] in ("x-twice", "www-authenticate", "server")
    ] == [(name.lower(), value) for name, value in reply_headers]


def test_a_stream_arrives_piece_by_piece_and_a_hang_up_is_passed_on(connect):
    server, _, agent = connect()
    hung_up = threading.Event()

    async def endless(_, request):
        stream = await open_stream(request)
        try:
            await stream.write(b"data: half an eve")
            await server.loop.create_future()
        finally:
            hung_up.set()

    server.on["GET"] = endless
    with agent.http.stream("GET", agent.url) as response:
        chunks = response.iter_raw()
        assert next(chunks) == b"data: half an eve"
        assert not hung_up.is_set()
    assert hung_up.wait(5)


def test_a_hang_up_before_the_reply_is_passed_on(connect):
    server, _, agent = connect(NEW)
    hung_up = threading.Event()

    async def never(*_):
        try:
            await server.loop.create_future()
        finally:
            hung_up.set()

    server.on["tools/call"] = never
    with pytest.raises(httpx2.ReadTimeout):
        agent.http.post(agent.url, json=CALL, timeout=0.5)
    assert hung_up.wait(5)


def test_a_reply_that_is_cut_off_does_not_look_complete(connect):
    server, _, agent = connect()

    async def dies(_, request):
        stream = await open_stream(request)
        await stream.write(b": so far so good\n\n")
        await asyncio.sleep(0.1)
        request.transport.abort()
        return stream

    server.on["GET"] = dies
    with pytest.raises(httpx2.RemoteProtocolError):
        agent.http.get(agent.url)


@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE"])
def test_nothing_is_retried(connect, verb):
    server, _, agent = connect()
    server.on[verb] = lambda _, request: request.transport.abort() or web.Response()
    before = len(server.received)
    assert agent.http.request(verb, agent.url).status_code == 502
    assert len([received for received in server.received[before:] if not received.is_ours]) == 1


def test_a_server_that_is_down_gives_a_clear_error(lens, connect):
    server, name, agent = connect()
    server.stop()
    response = agent.http.post(agent.url, json={**CALL, "id": "mine"})
    assert response.status_code == 502
    assert response.json()["id"] == "mine"
    assert (
        response.json()["error"]["message"]
        == f"Tasklens: server '{name}' isn't available. Can't connect: connection refused."
    )
    eventually(lambda: "refused" in lens.get(f"/servers/{name}")["problem"])
    server.start()
    agent.start("work")
    eventually(lambda: lens.get(f"/servers/{name}")["problem"] == "")


@pytest.mark.slow
def test_large_bodies_pass_in_bounded_memory_and_the_task_is_kept(lens, connect):
    server, name, agent = connect()
    task_id = agent.start("upload", {"file": "x" * (20 * MIB)})
    assert len(server.received[-1].body) > 20 * MIB or len(server.received[-2].body) > 20 * MIB
    assert "cut by Tasklens" in json.dumps(lens.task(name, task_id, tool="upload")["arguments"])

    async def huge(_, request):
        stream = await open_stream(request)
        await stream.write(b"data: ")
        for _ in range(200):
            await stream.write(b"y" * MIB)
        return stream

    server.on["GET"] = huge
    family, digest = lens.process.family, hashlib.sha256()
    before = peak = sum(process.memory_info().rss for process in family)
    with agent.http.stream("GET", agent.url) as response:
        for chunk in response.iter_raw(MIB):
            digest.update(chunk)
            peak = max(peak, sum(process.memory_info().rss for process in family))
    assert digest.digest() == hashlib.sha256(b"data: " + b"y" * (200 * MIB)).digest()
    assert peak - before < 60 * MIB
    eventually(lambda: lens.get(f"/servers/{name}")["unobserved"] == 2)


def test_a_result_too_large_for_the_gateway_is_read_by_the_poller(lens, connect):
    server, name, agent = connect(NEW)
    task_id = agent.start("work")
    server.finish(task_id, {"content": [{"type": "text", "text": "z" * (10 * MIB)}], "isError": True})
    assert len(agent.request("tasks/get", {"taskId": task_id})["result"]["result"]["content"][0]["text"]) == 10 * MIB
    text = lens.task(name, task_id, outcome="tool_error")["result"]["content"][0]["text"]
    assert text.startswith("zzz")
    assert text.endswith("more characters]")


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_compressed_bodies_pass_as_they_are_and_are_observed(lens, connect, encoding, compress):
    server, name, agent = connect()
    reply = compress(json.dumps({"jsonrpc": "2.0", "id": 1, **server.create()}).encode())
    server.on["POST"] = lambda received, _: (
        None if received.is_ours else web.Response(body=reply, headers={"Content-Encoding": encoding})
    )
    call = compress(json.dumps(CALL).encode())
    with agent.http.stream("POST", agent.url, content=call, headers={"Content-Encoding": encoding}) as response:
        assert b"".join(response.iter_raw()) == reply
    assert call in [received.body for received in server.received]
    lens.task(name, "task-1", tool="work")


def test_a_body_that_cannot_be_decoded_is_forwarded_and_counted(lens, connect):
    server, name, agent = connect()
    server.on["GET"] = lambda *_: web.Response(body=b"not gzip at all", headers={"Content-Encoding": "gzip"})
    with agent.http.stream("GET", agent.url) as response:
        assert b"".join(response.iter_raw()) == b"not gzip at all"
    eventually(lambda: lens.get(f"/servers/{name}")["unobserved"] == 1)


def test_a_chunked_request_is_observed(lens, connect):
    _, name, agent = connect()
    body = json.dumps(CALL).encode()
    assert agent.http.post(agent.url, content=(body[i : i + 7] for i in range(0, len(body), 7))).is_success
    lens.task(name, "task-1", tool="work")


def test_each_call_of_a_batch_is_matched_with_its_own_reply(lens, connect):
    server, name, agent = connect()
    replies = [{"jsonrpc": "2.0", "id": request_id, **server.create()} for request_id in ("8", 8)]
    server.on["POST"] = lambda received, _: None if received.is_ours else web.json_response(replies)
    calls = [{**CALL, "id": 8, "params": {"name": "number"}}, {**CALL, "id": "8", "params": {"name": "text"}}]
    assert agent.http.post(agent.url, json=calls).json() == replies
    lens.task(name, "task-1", tool="text")
    lens.task(name, "task-2", tool="number")


def test_a_reply_on_a_resumed_stream_is_matched_once(lens, connect):
    server, name, agent = connect()
    server.on["tools/call"] = lambda *_: web.Response(body=b"id: e1\ndata:\n\n", content_type="text/event-stream")
    reply = sse({"jsonrpc": "2.0", "id": 1, **server.create()}, "e2")
    server.on["GET"] = lambda *_: web.Response(body=reply, content_type="text/event-stream")
    agent.http.post(agent.url, json=CALL)
    for _ in range(2):
        assert agent.http.get(agent.url, headers={"Last-Event-ID": "e1"}).content == reply
    server.finish("task-1")
    lens.task(name, "task-1", tool="work", outcome="succeeded")
    assert len(lens.tasks(f"server:{name}")) == 1


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
def test_a_handle_that_the_agent_has_seen_survives_a_kill(start_tasklens, scripted, content_type):
    lens, server = start_tasklens(), scripted(NEW)
    name = lens.add_server(server.url)

    async def lingering(received, request):
        stream = web.StreamResponse(headers={"Content-Type": content_type})
        await stream.prepare(request)
        reply = server.envelope(received, server.create())
        await stream.write(sse(reply) if "stream" in content_type else json.dumps(reply).encode())
        await server.loop.create_future()

    server.on["tools/call"] = lingering
    with lens.agent(name, NEW).stream("tools/call", {"name": "work"}) as response:
        assert b"task-1" in next(response.iter_raw())
        lens.process.stop()
    lens.start()
    server.finish("task-1")
    lens.task(name, "task-1", tool="work", outcome="succeeded")
    assert len(lens.tasks(f"server:{name}")) == 1


@pytest.mark.parametrize("version", BOTH)
def test_what_is_recorded_of_a_call(lens, connect, version):
    _, name, agent = connect(version)
    trace = "0af7651916cd43dd8448eb211c80319c"
    in_meta = agent.start("export", {"rows": 5}, _meta={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    agent.http.headers["traceparent"] = f"00-{trace[::-1]}-00f067aa0ba902b7-01"
    in_header = agent.start("export")
    expected = {"agent": lens.agent_name, "client": "test-client 1.2", "protocol": version, "method": "tools/call"}
    lens.task(name, in_meta, tool="export", arguments={"rows": 5}, trace_id=trace, source="gateway", **expected)
    lens.task(name, in_header, trace_id=trace[::-1])


def test_notifications_on_the_agents_stream_are_recorded(lens, connect):
    server, name, agent = connect()
    server.poll_hint = 600_000
    task_id = agent.start("work", _meta={"progressToken": 7})
    progress = [{"progressToken": token, "progress": done, "total": 4} for token, done in ((7, 2), (7, 2), ("7", 4))]
    status = {**server.snapshot(task_id), "status": "input_required"}
    messages = [{"method": "notifications/progress", "params": params} for params in progress]
    messages += [{"method": "notifications/tasks/status", "params": status}] * 2
    server.on["GET"] = lambda *_: web.Response(body=b"".join(map(sse, messages)), content_type="text/event-stream")
    assert list(messages_in(agent.http.get(agent.url))) == messages
    task = lens.task(name, task_id, status="input_required", progress=2, progress_total=4)
    assert [event["kind"] for event in task["events"]] == ["created", "progress", "status"]
    assert task["events"][-1]["raw"] == messages[-1]


def test_a_subscription_brings_the_result(lens, connect):
    server, name, agent = connect(NEW)
    server.poll_hint = 600_000
    task_id = agent.start("work")
    server.finish(task_id)
    pushed = {"method": "notifications/tasks", "params": server.snapshot(task_id)}
    server.on["subscriptions/listen"] = lambda *_: web.Response(body=sse(pushed), content_type="text/event-stream")
    with agent.stream("subscriptions/listen", {"notifications": {"taskIds": [task_id]}}) as response:
        assert list(messages_in(response)) == [pushed]
    assert lens.task(name, task_id, outcome="succeeded")["result"] == pushed["params"]["result"]
    assert server.ours("tasks/get") == []


def test_an_upload_that_the_agent_abandons_never_reaches_the_server_as_whole(lens, connect):
    server, name, agent = connect()
    head = f"POST /mcp/{name}/{lens.key} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with socket.create_connection(("127.0.0.1", lens.port)) as connection:
        connection.sendall(head.encode() + b"4\r\nhalf\r\n")
    agent.start("work")
    assert b"half" not in [received.body for received in server.received]


@pytest.mark.slow
def test_a_result_that_is_dense_with_secrets_names_reaches_its_agent_whole_and_is_stored_redacted(lens, connect):
    server, name, agent = connect(NEW)
    server.poll_hint, text = 600_000, "token: a " * 10_000 + "\npassword=hunter2"
    server.finish(task_id := agent.start("work"), {"text": text})
    assert agent.result(task_id)["result"]["text"] == text
    stored = json.dumps(lens.task(name, task_id, timeout=90, outcome="succeeded")["result"])
    assert ("password=[redacted]" in stored, "hunter2" in stored) == (True, False)


def test_a_question_in_the_same_chunk_as_its_announcement_is_seen(lens, connect):
    server, name, agent = connect()
    task = {
        **server.snapshot(task_id := agent.start("work")),
        "status": "input_required",
        "statusMessage": "Your name?",
    }
    question = {"message": "Your name?", "requestedSchema": {"type": "object", "properties": {}}}
    announcement = {"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": task}

    async def ask(_, request):
        response = await open_stream(request)
        await response.write(
            sse(announcement) + sse({"jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": question})
        )
        await server.loop.create_future()

    server.on["GET"] = ask
    with agent.http.stream("GET", agent.url):
        assert eventually(lambda: "input_asked" in [event["kind"] for event in lens.task(name, task_id)["events"]])


def test_a_reply_with_many_headers_passes(lens, connect):
    server, _, agent = connect(NEW)
    many = {f"x-part-{number}": "1" for number in range(300)}
    server.on["tools/call"] = lambda *_: web.json_response({"id": 1, "result": {}}, headers=many)
    assert many.items() <= dict(agent.http.post(agent.url, json=CALL).headers).items()
