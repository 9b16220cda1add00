"""CPU and added latency for each request, beside FastMCP's proxy, npm's mcp-proxy and two floors."""

import contextlib
import random
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace

from yarl import URL

from benchmarks.calls import call, manual_excerpt, request, send_all, skewed_sizes, start_tasks
from benchmarks.measuring import HERE, gateway_url, ratio, serving, table
from tests.support.instance import Tasklens
from tests.support.peers import python_with
from tests.support.processes import PEERS_CACHE, Process, free_port, need
from tests.support.sidecar import Sidecar

ROUNDS = 5
MCP_PROXY = "mcp-proxy@6.11.8"
NGINX = """daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path {folder}; client_body_buffer_size 2m; client_max_body_size 0;
  upstream mcp {{ server {upstream}; keepalive 16; }}
  server {{ listen 127.0.0.1:{port};
    location / {{ proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }}
  }} }}"""


def microseconds(process, url, calls):
    """Storing is deferred, so the clock runs until all the processes have gone quiet."""
    leader, *children = process.family
    # mcp-proxy's child is the MCP server.
    counted = [leader, *(child for child in children if child.cmdline()[-1] != "stdio")]

    def cpu():
        return sum(sum(each.cpu_times()[:2]) for each in counted)

    before = cpu()
    send_all(url, calls)
    used, settled = cpu(), None
    while settled is None or used - settled > 0.025:
        time.sleep(0.5)
        used, settled = cpu(), used
    return 1e6 * (used - before) / len(calls)


def _started(running, folder, name, command, port):
    process = Process(command, folder / f"{name}.log")
    running.callback(process.stop)
    process.wait_for_port(port)
    return process


def start_peers(running, folder, upstream):
    python = python_with("fastmcp-proxy", "fastmcp==4.2.12", "uvloop", "httptools")
    fastmcp, fastmcp_url = running.enter_context(serving(folder, python, "fastmcp_proxy.py", f"{upstream}/json"))
    modules, ports = PEERS_CACHE / MCP_PROXY, (free_port(), free_port())
    install = ["install", "--prefix", modules, "--no-audit", "--no-fund", "--ignore-scripts", "--silent", MCP_PROXY]
    subprocess.run([need("npm"), *install], check=True)
    proxy = [modules / "node_modules/.bin/mcp-proxy", "--host", "127.0.0.1", "--port", ports[0], "--"]
    proxy += [sys.executable, HERE / "peers/upstream.py", "stdio"]
    config = folder / "nginx.conf"
    config.write_text(NGINX.format(folder=folder, port=ports[1], upstream=upstream.removeprefix("http://")))
    nginx = _started(running, folder, "nginx", [need("nginx"), "-c", config], ports[1])
    return {
        "FastMCP": (fastmcp, f"{fastmcp_url}/mcp"),
        "mcp-proxy": (_started(running, folder, "mcp-proxy", proxy, ports[0]), f"http://127.0.0.1:{ports[0]}/mcp"),
        "Bare relay": running.enter_context(serving(folder, sys.executable, "bare_relay.py", f"{upstream}/json")),
        "nginx": (nginx, f"http://127.0.0.1:{ports[1]}/json"),
    }


def row(work, size, ours, fastmcp, proxy, *floors):
    return [work, size, ours, fastmcp, ratio(fastmcp, ours), proxy, ratio(proxy, ours), *floors]


@contextlib.contextmanager
def fresh_tasklens(folder, upstream):
    """Tasks are polled ten minutes after they start, and that work must not be counted against later rows."""
    folder.mkdir()
    with contextlib.closing(Tasklens(folder)) as lens:
        yield lens, {framing: gateway_url(lens, f"{upstream}/{framing}") for framing in ("json", "sse")}


def rows_for(shape, texts, folder, upstream, peers):
    plain = [call("echo", text=text) for text in texts]
    with contextlib.ExitStack() as running:
        lens, ours = running.enter_context(fresh_tasklens(folder, upstream))
        unrecorded = gateway_url(lens, f"{upstream}/json", record_calls="none")
        works = {
            "Ordinary call, recorded": (lens.process, ours["json"], plain),
            "The same with an SSE reply": (lens.process, ours["sse"], plain),
            "The same with `record_calls: none`": (lens.process, unrecorded, plain),
            "Call that creates a task, stored": (lens.process, ours["json"], [call("job", text=t) for t in texts]),
        }
        if shape == "100 B":
            polls = [request("tasks/get", {"taskId": each}) for each in start_tasks(ours["json"], [call("job")] * 3000)]
            works["Unchanged poll, at the hint"] = (lens.process, ours["json"], polls)
            works["Unchanged poll, sooner than the hint"] = (lens.process, ours["json"], polls[:30] * 100)
        if shape != "skewed":
            sidecar = Sidecar(folder, lens, URL(upstream))
            running.callback(sidecar.process.stop)
            with_sidecar = SimpleNamespace(family=lens.process.family + sidecar.process.family)
            works["Ordinary call, through a sidecar"] = (with_sidecar, f"{sidecar.origin}/json", plain)
        subjects = [
            (*peer, plain[:500] if name == "FastMCP" and shape != "skewed" else plain) for name, peer in peers.items()
        ]
        subjects += works.values()
        rounds = [[microseconds(*subject) for subject in subjects] for _ in range(ROUNDS if shape == "100 B" else 3)]
    fastmcp, proxy, bare, nginx, *mine = map(statistics.median, zip(*rounds, strict=True))
    return [row(name, shape, us, fastmcp, proxy, bare, nginx) for name, us in zip(works, mine, strict=True)]


def run(folder, options):
    chance = random.Random(options.seed)
    with contextlib.ExitStack() as running:
        _, upstream = running.enter_context(serving(folder, sys.executable, "upstream.py"))
        peers = start_peers(running, folder, upstream)
        shapes = {"100 B": [100] * 5000, "skewed": skewed_sizes(chance, 3000), "100 KB": [100_000] * 300}
        rows = []
        for shape, sizes in shapes.items():
            texts = [manual_excerpt(chance, size) for size in sizes]
            rows += rows_for(shape, texts, folder / shape.replace(" ", "-"), upstream, peers)
        lens, ours = running.enter_context(fresh_tasklens(folder / "1-MB", upstream))
        huge = [call("echo", text=manual_excerpt(chance, 1000), times=1000) for _ in range(100)]
        subjects = [*peers.values(), (lens.process, ours["json"])]
        rounds = [[microseconds(*subject, huge) for subject in subjects] for _ in range(3)]
        fastmcp, proxy, bare, nginx, us = map(statistics.median, zip(*rounds, strict=True))
        rows.append(row("Ordinary call, recorded", "1 MB result", us, fastmcp, proxy, bare, nginx))
        header = ["Work", "Size", "Tasklens", "FastMCP", "Ratio", "mcp-proxy", "Ratio", "Bare relay", "nginx"]
        table("Gateway: CPU µs a request", header, rows)

        urls = (f"{upstream}/json", ours["json"], *(url for _, url in peers.values()))
        rounds = [[send_all(url, [call("echo", text="x" * 100)] * 300, 1) for url in urls] for _ in range(3)]
        direct, *through = map(statistics.median, zip(*rounds, strict=True))
        table("Gateway: added median latency, µs", ["Tasklens", *peers], [[1000 * (ms - direct) for ms in through]])
