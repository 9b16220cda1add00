"""Requests share threads and their connections to SQLite, and still see the database as it is."""

import asyncio
import socket
import time

import psutil
import pytest

from dashboard.asgi import Application
from tasks_bridge import limits
from tasks_bridge.common.node import Part
from tests.support.agent import in_background
from tests.support.instance import unique
from tests.support.processes import eventually
from tests.support.users import new_user

pytestmark = pytest.mark.one_store


def connections_of(process):
    return sum(file.path.endswith("tasklens.sqlite3-wal") for file in process.open_files())


def test_a_burst_of_requests_leaves_few_threads_and_connections(lens):
    pages = lens.part("pages")
    lens.get("/users")
    threads, connections = pages.num_threads(), connections_of(pages)
    for request in [in_background(lambda: lens.get("/tasks", q="nothing-has-this")) for _ in range(30)]:
        request.result(60)
    eventually(lambda: pages.num_threads() <= threads + 4 and connections_of(pages) <= connections + 4)


@pytest.mark.slow
def test_each_request_sees_what_was_written_since_an_export_was_left_unread(lens, connect):
    _, name, agent = connect()
    lens.task(name, [agent.start("work", {"text": "x" * 100_000}) for _ in range(60)][-1])
    for _ in range(3):
        with lens.api.stream("GET", "/tasks/export", params={"q": f"server:{name}"}) as export:
            next(export.iter_raw())
    for _ in range(10):
        earlier, name = name, unique("server")
        lens.sql(f"UPDATE tasks_bridge_server SET name = '{name}' WHERE name = '{earlier}'")
        assert lens.get(f"/servers/{name}")["name"] == name


def test_a_socket_works_on_a_connection_that_is_still_serving_a_page(lens):
    cookie = new_user(lens, role="viewer")[1].cookies["tasklens_session"]
    head = f"HTTP/1.1\r\nHost: 127.0.0.1:{lens.port}\r\nOrigin: {lens.url}\r\nCookie: tasklens_session={cookie}\r\n"
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
    with socket.create_connection(("127.0.0.1", lens.port), 20) as connection:
        connection.sendall(f"GET / {head}\r\n".encode())
        time.sleep(0.01)
        connection.sendall(f"GET /ws/?page=/tasks {head}{upgrade}{'A' * 22}==\r\n\r\n".encode())
        received = b""
        while b"hx-partial" not in received:
            received += (chunk := connection.recv(65536))
            assert chunk


def test_a_static_file_that_nobody_reads_is_let_go(monkeypatch):
    monkeypatch.setattr(limits, "STALLED_DOWNLOAD", 0.1)
    scope = {"type": "http", "method": "GET", "path": "/static/js/app.js", "headers": [], "query_string": b""}

    async def send(message):
        if message.get("more_body"):
            await asyncio.Future()

    asyncio.run(asyncio.wait_for(Application(Part.PAGES)(scope, asyncio.Future, send), 20))
    assert not any(file.path.endswith("app.js") for file in psutil.Process().open_files())


@pytest.mark.parametrize(("scheme", "expected"), [(b"https", b"max-age=60"), (b"http", None)])
def test_a_static_file_has_hsts_where_a_page_would(settings, scheme, expected):
    settings.SECURE_HSTS_SECONDS, settings.SECURE_PROXY_SSL_HEADER = 60, ("HTTP_X_FORWARDED_PROTO", "https")
    headers, sent = [(b"x-forwarded-proto", scheme)], []
    scope = {"type": "http", "method": "GET", "path": "/static/js/app.js", "headers": headers, "query_string": b""}

    async def send(message):
        sent.append(message)

    asyncio.run(Application(Part.PAGES)(scope, asyncio.Future, send))
    assert dict(sent[0]["headers"]).get(b"strict-transport-security") == expected
