"""Proxies, private certificate authorities, and servers on a container's host."""

import asyncio
import base64
import contextlib
import os

import pytest
from aiohttp import web
from requests.utils import should_bypass_proxies
from yarl import URL

from tasks_bridge.attention import connection_fixes, server_findings
from tasks_bridge.models import Server
from tasks_bridge.network import http, posting, settings
from tasks_bridge.storage.access import Access
from tests.support.agent import NEW, Agent
from tests.support.certificates import self_signed, serving_context
from tests.support.processes import eventually, free_port
from tests.support.receivers import Inbox
from tests.support.scripted import await_polls

pytestmark = pytest.mark.one_store
# No resolver knows this name, so only the proxy can reach it.
HOST = "jobs.company.invalid"


class Proxy:
    """Takes any host for loopback, and notes the first request of each connection."""

    def __init__(self, loop):
        self.port, self.targets = free_port(), []
        self.url = f"http://ann:p%40ss@127.0.0.1:{self.port}"
        asyncio.run_coroutine_threadsafe(asyncio.start_server(self._serve, "127.0.0.1", self.port), loop).result()

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        assert base64.b64encode(b"ann:p@ss") in head
        self.targets.append(target)
        port = target.rpartition(":")[2].partition("/")[0]
        from_server, to_server = await asyncio.open_connection("127.0.0.1", int(port))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if method == "CONNECT" else to_server.write(head)
        await asyncio.gather(self._copy(reader, to_server), self._copy(from_server, writer))

    @staticmethod
    async def _copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)


@pytest.fixture
def environment(monkeypatch):
    def use(**variables):
        others = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        monkeypatch.setattr(os, "environ", others | variables)
        for cached in (settings.proxies, settings.proxy_for, settings.allowed_link_local):
            cached.cache_clear()

    yield use
    use(TASKLENS_ALLOWED_LINK_LOCAL="")


def test_servers_and_alerts_are_reached_through_the_proxy_with_a_private_authority(start_tasklens, scripted, tmp_path):
    certificate, key = self_signed(tmp_path, f"DNS:{HOST}")
    secure, plain, local = scripted(NEW, serving_context(certificate, key)), scripted(NEW), scripted(NEW)
    proxy, inbox = Proxy(local.loop), Inbox(scripted(NEW, serving_context(certificate, key)))
    variables = {"https_proxy": proxy.url, "http_proxy": proxy.url, "no_proxy": "other.invalid"}
    lens = start_tasklens(env={**variables, "SSL_CERT_FILE": str(certificate)})
    for server in (secure, plain, local):
        name = lens.add_server(server.url if server is local else server.url.replace("127.0.0.1", HOST))
        await_polls(server, lens.agent(name, NEW).start("work"), 1)
    assert set(proxy.targets) == {f"{HOST}:{secure.port}", f"http://{HOST}:{plain.port}/mcp"}
    assert name in lens.run("servers", "list", env={"TASKLENS_URL": lens.url, "TASKLENS_TOKEN": lens.token}).stdout
    for count, scheme in enumerate(("https", "jsons"), 1):
        lens.post("/receivers", name=scheme, url=f"{scheme}://{HOST}:{inbox.server.port}/hook")
        lens.post(f"/receivers/{scheme}/test")
        eventually(lambda count=count: len(inbox.accepted) == count)


def test_the_finding_names_an_unknown_certificate(lens, scripted, tmp_path):
    name = lens.add_server(scripted(NEW, serving_context(*self_signed(tmp_path))).url)
    worst = lens.get(f"/servers/{name}/findings")["items"][0]
    assert "certificate can't be verified: self-signed" in worst["detail"]
    assert "SSL_CERT_FILE" in worst["fix"]


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        *(("", host, True) for host in ("localhost", "a.localhost", "127.0.0.2", "::1", "::ffff:127.0.0.1")),
        *((entry, "mcp.corp.example", True) for entry in ("corp.example", "a, .corp.example", "*.corp.example", "*")),
        ("mcp.corp.example:443", "mcp.corp.example", True),
        ("mcp.corp.example:8443", "mcp.corp.example", False),
        ("corp.example", "notcorp.example", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[fd00::1]", "fd00::1", True),
    ],
)
def test_which_hosts_skip_the_proxy(environment, no_proxy, host, is_direct):
    environment(HTTPS_PROXY="proxy.example:3128", NO_PROXY=no_proxy)
    assert str(settings.proxy_for("https", host, 443)) == ("None" if is_direct else "http://proxy.example:3128")
    assert settings.proxy_for("http", host, 80) is None


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"HTTP_PROXY": "plain:1", "HTTPS_PROXY": "secure:2"}, f"ws://{HOST}", "http://plain:1"),
        ({"HTTP_PROXY": "plain:1", "HTTPS_PROXY": "secure:2"}, f"wss://{HOST}", "http://secure:2"),
        ({"HTTPS_PROXY": "secure:2"}, f"ws://{HOST}", None),
        ({"HTTPS_PROXY": "socks5://proxy"}, f"wss://{HOST}", True),
        ({"HTTPS_PROXY": "socks5://proxy"}, "wss://127.0.0.1", None),
        ({}, f"wss://{HOST}", True),
    ],
)
def test_which_proxy_a_socket_to_tasklens_takes(environment, variables, url, expected):
    environment(**variables)
    assert settings.proxy_for_socket(url) == expected


def test_other_libraries_skip_the_proxy_for_the_same_hosts(environment):
    environment(ALL_PROXY="http://proxy.example:3128", NO_PROXY="*.corp.example")
    settings.check()
    urls = ("https://chat.corp.example", "http://127.0.0.1:4318", "https://example.com")
    assert [should_bypass_proxies(url, None) for url in urls] == [True, True, False]


def test_a_proxy_that_wants_a_password_is_named_for_a_server_without_tls(environment, scripted):
    proxy = scripted(NEW)
    proxy.on["POST"] = lambda *_: web.Response(status=407)
    environment(HTTP_PROXY=f"127.0.0.1:{proxy.port}")

    async def ask():
        async with http.new_session(decompress=True) as session:
            await session.post(f"http://{HOST}/mcp", json={})

    with pytest.raises(http.NETWORK_ERRORS) as refusal:
        asyncio.run(ask())
    failure = http.network_failure(refusal.value)
    assert (failure.message, failure.may_have_arrived) == (f"{http.NO_PROXY} refused the connection: HTTP 407", False)


@pytest.mark.parametrize(
    ("reply", "is_proxied", "is_in_doubt"),
    [
        ({"text": "<html>Access denied"}, True, True),
        ({}, True, True),
        ({"text": "Forbidden"}, False, False),
        ({"headers": {"WWW-Authenticate": "Bearer"}}, True, False),
        ({"text": '{"jsonrpc": "2.0", "error": {"code": -32001}}', "content_type": "application/json"}, True, False),
    ],
)
def test_a_403_that_may_be_the_proxys_says_so(environment, scripted, reply, is_proxied, is_in_doubt):
    proxy = scripted(NEW)
    proxy.on["POST"] = lambda *_: web.Response(status=403, **reply)
    environment(HTTP_PROXY=f"127.0.0.1:{proxy.port}")
    url = f"http://{HOST}/mcp" if is_proxied else proxy.url

    async def ask():
        async with http.new_session(decompress=True) as session:
            return await posting.post(session, URL(url), (), b"{}", 1)

    failure = asyncio.run(ask()).failure
    server = Server(url=url, address=Access(url).seal(), check_trouble=failure.kind, check_problem=failure.message)
    finding = server_findings.health(server)
    assert ("proxy may have sent" in finding.detail, "NO_PROXY" in finding.fix) == (is_in_doubt, is_in_doubt)


def test_a_407_through_a_tunnel_is_the_servers_own(environment, scripted, tmp_path):
    server = scripted(NEW, serving_context(*self_signed(tmp_path, f"DNS:{HOST}")))
    server.on["POST"] = lambda *_: web.Response(status=407)
    environment(HTTPS_PROXY=Proxy(server.loop).url)

    async def ask():
        async with (
            http.new_session(decompress=True) as session,
            session.post(f"https://{HOST}:{server.port}/mcp", json={}, ssl=False) as response,
        ):
            return response.status

    assert asyncio.run(ask()) == 407


def test_a_sidecar_reaches_tasklens_by_the_proxy_for_its_scheme(start_tasklens, start_sidecar, scripted):
    lens, server = start_tasklens(env={"TASKLENS_ALLOWED_HOSTS": HOST}), scripted(NEW)
    proxy = Proxy(server.loop)
    variables = {"http_proxy": proxy.url.removeprefix("http://"), "https_proxy": f"127.0.0.1:{free_port()}"}
    sidecar = start_sidecar(lens, server, env={**variables, "TASKLENS_URL": f"http://{HOST}:{lens.port}"})
    task_id = Agent(sidecar.url, NEW).start("work")
    eventually(lambda: [task["task_id"] for task in lens.tasks("")] == [task_id])
    assert set(proxy.targets) == {f"{HOST}:{lens.port}"}


def test_only_the_named_link_local_address_is_allowed(environment):
    environment(TASKLENS_ALLOWED_LINK_LOCAL="169.254.1.2")
    http.check_address("169.254.1.2")
    for address, only_public in (("169.254.1.3", False), ("169.254.1.2", True)):
        with pytest.raises(http.AddressRefused):
            http.check_address(address, only_public=only_public)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TASKLENS_ALLOWED_LINK_LOCAL", "169.254.0.0/16"),
        ("TASKLENS_ALLOWED_LINK_LOCAL", "169.254.169.254"),
        ("HTTPS_PROXY", "socks5://ann:secret@proxy"),
        ("SSL_CERT_FILE", "missing.pem"),
        ("SSL_CERT_FILE", __file__),
    ],
    ids=["a network", "cloud credentials", "socks", "no file", "no certificate"],
)
def test_a_wrong_setting_is_named(environment, name, value):
    environment(**{name: value})
    with pytest.raises(ValueError, match=name) as refusal:
        settings.check()
    assert "secret" not in str(refusal.value)


def test_in_a_container_the_finding_explains_localhost(environment):
    environment(KUBERNETES_SERVICE_HOST="10.0.0.1")
    fixes = [
        connection_fixes.fix_for(Server(url=f"http://{host}:9000/mcp", problem="Can't connect: connection refused"))
        for host in ("localhost", "jobs")
    ]
    assert ["host.docker.internal" in fix for fix in fixes] == [True, False]
