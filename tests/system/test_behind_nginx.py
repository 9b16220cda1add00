"""deploy/nginx.conf, with TLS, in front of two nodes."""

import asyncio
import contextlib
import os
import signal
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect as open_socket

from tests.support.agent import OLD, Agent, http_client
from tests.support.cluster import SECRET, Cluster, await_calm
from tests.support.processes import ROOT, Process, eventually, free_port, need
from tests.support.scripted import DONE, open_stream, sse

pytestmark = [pytest.mark.one_store, pytest.mark.xdist_group("nginx")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("nginx"), (free_port(), free_port())
    url = f"https://localhost:{ports[1]}"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", folder / "privkey.pem", "-out", folder / "fullchain.pem"]
    subprocess.run([need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True)
    settings = {"TASKLENS_PUBLIC_URL": url, "TASKLENS_TRUSTED_PROXIES": "127.0.0.1"}
    with contextlib.closing(Cluster(folder, **settings)) as cluster:
        nodes = [cluster.add_node(), cluster.add_node("--workers", "2")]
        cluster.add("worker"), cluster.add("beat")
        example = (ROOT / "deploy/nginx.conf").read_text()
        for theirs, ours in {
            "server 127.0.0.1:8000 fail_timeout=2s;": "".join(
                f"server 127.0.0.1:{node.port} fail_timeout=2s;" for node in nodes
            ),
            "listen 80": f"listen 127.0.0.1:{ports[0]}",
            "listen 443": f"listen 127.0.0.1:{ports[1]}",
            "tasklens.example.com": "localhost",
            "/etc/ssl/tasklens": str(folder),
        }.items():
            assert theirs in example
            example = example.replace(theirs, ours)
        scratch = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {scratch}\n{example} }}"
        (folder / "nginx.conf").write_text(main)
        nginx = Process([need("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")
        try:
            nginx.wait_for_port(ports[1])
            cluster.url, cluster.plain_port = url, ports[0]
            cluster.tls = ssl.create_default_context(cafile=folder / "fullchain.pem")
            yield cluster
        finally:
            nginx.stop()


def agent_for(site, server):
    lens = site.nodes[0]
    name = lens.add_server(server.url)
    return name, Agent(f"{site.url}/mcp/{name}/{lens.key}", OLD, verify=site.tls)


def test_a_browser_signs_in_sees_a_task_arrive_and_cancels_it(site, scripted):
    lens, server = site.nodes[0], scripted()
    browser = http_client(base_url=site.url, verify=site.tls, headers={"X-Forwarded-For": "192.0.2.1"})
    link = lens.post("/users", name="ada", role="operator")["link"].removesuffix("?confirm")
    assert link.startswith(site.url) and "Secure" in browser.get(link).headers["set-cookie"]
    assert "max-age" in browser.get("/tasks").raise_for_status().headers["strict-transport-security"]
    name, agent = agent_for(site, server)
    cookie = {"Cookie": f"tasklens_session={browser.cookies['tasklens_session']}"}
    address = f"{site.url.replace('https', 'wss')}/ws/?page=/tasks"
    with open_socket(address, ssl=site.tls, origin=site.url, additional_headers=cookie) as socket:
        task_id = agent.start("through_tls", {"big": "x" * 3_000_000})
        eventually(lambda: "through_tls" in socket.recv(10))
    task, forms = lens.task(name, task_id), {"Origin": site.url, "X-CSRFToken": browser.cookies["tasklens_csrf"]}
    assert browser.post(f"/tasks/{task['id']}/cancel", data={"reason": "why"}, headers=forms).is_success
    lens.task(name, task_id, cancel="confirmed")
    assert {entry["address"] for entry in lens.audit(task)} == {"127.0.0.1"}
    redirect = http_client().get(f"http://localhost:{site.plain_port}/tasks")
    assert redirect.headers["location"] == "https://localhost/tasks"


def test_a_stream_arrives_as_it_is_sent(site, scripted):
    server, heard = scripted(), threading.Event()

    async def talk(_, request):
        response = await open_stream(request)
        await response.write(sse("first"))
        await asyncio.to_thread(heard.wait, 20)
        await response.write(sse("heard" if heard.is_set() else "held back"))
        return response

    server.on["GET"] = talk
    _, agent = agent_for(site, server)
    with agent.http.stream("GET", agent.url) as response:
        lines = filter(None, response.iter_lines())
        assert next(lines) == 'data: "first"'
        heard.set()
        assert next(lines) == 'data: "heard"'


def test_restarting_the_nodes_in_turn_fails_no_call(site, scripted):
    server, is_over = scripted(), threading.Event()
    server.on["tools/call"] = lambda *_: asyncio.sleep(0.3)
    name, agent = agent_for(site, server)

    def call():
        started = []
        while not is_over.is_set():
            server.finish(task_id := agent.start("work"))
            assert agent.request("tasks/result", {"taskId": task_id})["result"] == DONE
            started.append(task_id)
        return started

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(3)]
        try:
            for node in site.nodes:
                node.process.popen.send_signal(signal.SIGTERM)
                assert node.process.popen.wait(40) == 0
                node.start()
                time.sleep(3)
        finally:
            is_over.set()
    started = sorted(task_id for caller in callers for task_id in caller.result())
    eventually(lambda: sorted(t["task_id"] for t in site.nodes[0].tasks(f"server:{name} outcome:succeeded")) == started)
    await_calm(site.nodes[0])


def test_djangos_deployment_check_is_clean(tmp_path):
    env = {"TASKLENS_PUBLIC_URL": "https://tasklens.example.com", "TASKLENS_SECRET_KEY": SECRET}
    env |= {"TASKLENS_DATA_DIR": str(tmp_path), "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    command = [sys.executable, "manage.py", "check", "--deploy", "--fail-level", "DEBUG"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
