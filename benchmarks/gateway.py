"""CPU and added latency for each request, beside FastMCP's proxy and nginx."""

import contextlib
import random
import statistics
import sys
import time

from benchmarks.calls import prose, request, send_all
from benchmarks.measuring import cpu_seconds, python_with, serving, table
from tests.support.agent import NEW
from tests.support.instance import Tasklens
from tests.support.processes import Process, free_port, need

ROUNDS = 3
NGINX = """daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path {folder}; client_body_buffer_size 2m;
  upstream mcp {{ server {upstream}; keepalive 16; }}
  server {{ listen 127.0.0.1:{port};
    location / {{ proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }}
  }} }}"""


def microseconds(process, url, calls):
    """Storing is deferred, so the clock runs until the process has gone quiet."""
    before = cpu_seconds(process)
    send_all(url, calls)
    used, settled = cpu_seconds(process), None
    while settled is None or used - settled > 0.02:
        time.sleep(0.25)
        used, settled = cpu_seconds(process), used
    return 1e6 * (used - before) / len(calls)


def run(folder, options):
    chance = random.Random(options.seed)
    with contextlib.ExitStack() as running:
        _, upstream = running.enter_context(serving(folder, sys.executable, "upstream.py"))
        fastmcp_python = python_with("fastmcp", "fastmcp==4.2.10", "uvloop", "httptools")
        fastmcp, fastmcp_url = running.enter_context(
            serving(folder, fastmcp_python, "fastmcp_proxy.py", f"{upstream}/json")
        )
        port = free_port()
        (folder / "nginx.conf").write_text(
            NGINX.format(folder=folder, port=port, upstream=upstream.removeprefix("http://"))
        )
        nginx = Process([need("nginx"), "-c", folder / "nginx.conf"], folder / "nginx.log")
        running.callback(nginx.stop)
        lens = running.enter_context(contextlib.closing(Tasklens(folder)))
        names = {framing: lens.add_server(f"{upstream}/{framing}") for framing in ("json", "sse")}
        ours = {framing: f"{lens.url}/mcp/{name}/{lens.key}" for framing, name in names.items()}
        peers = [(fastmcp, f"{fastmcp_url}/mcp"), (nginx, f"http://127.0.0.1:{port}/json")]
        agent = lens.agent(names["json"], NEW)
        polls = [request("tasks/get", {"taskId": agent.start("job")}) for _ in range(200)]

        def calls(tool, size, count):
            return [
                request(
                    "tools/call", {"name": tool, "arguments": {"text": prose(chance, size)}}, takes_tasks=tool == "job"
                )
            ] * count

        rows = []
        for size, count in ((100, 3000), (100_000, 300)):
            plain = calls("echo", size, count)
            works = {
                "Plain call": (ours["json"], plain),
                "Plain call, SSE reply": (ours["sse"], plain),
                "Call that creates a task, stored": (ours["json"], calls("job", size, count // 2)),
                **({"Agent's unchanged poll": (ours["json"], polls * 15)} if size == 100 else {}),
            }
            subjects = [
                (*peers[0], plain[:300]),
                (*peers[1], plain),
                *((lens.process, *work) for work in works.values()),
            ]
            rounds = [[microseconds(*subject) for subject in subjects] for _ in range(ROUNDS)]
            theirs, floor, *mine = map(statistics.median, zip(*rounds, strict=True))
            rows += [
                [f"{name}, {size:,} B", us, theirs, f"{theirs / us:.1f}×", floor]
                for name, us in zip(works, mine, strict=True)
            ]
        table("Gateway: CPU µs a request", ["Work", "Tasklens", "FastMCP, plain call", "Ratio", "nginx"], rows)

        direct, *through = (
            send_all(url, calls("echo", 100, 400), 1)
            for url in (f"{upstream}/json", ours["json"], *(url for _, url in peers))
        )
        table(
            "Gateway: added median latency, µs",
            ["Tasklens", "FastMCP", "nginx"],
            [[1000 * (ms - direct) for ms in through]],
        )
