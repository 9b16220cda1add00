import ast
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.one_store


def imports_under(folder):
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {prefix + alias.name for alias in node.names}
    assert found
    return found


def test_the_bridge_never_imports_the_dashboard():
    assert {name for name in imports_under("tasks_bridge") if name.startswith("dashboard")} == set()


def test_the_protocol_layer_has_no_django_socket_or_clock():
    imported = imports_under("tasks_bridge/protocol")
    assert {name.partition(".")[0] for name in imported}.isdisjoint({"django", "aiohttp", "asyncio", "socket", "time"})
    ours = {
        name for name in imported if name.startswith("tasks_bridge") and not name.startswith("tasks_bridge.protocol")
    }
    assert ours == {"tasks_bridge.limits", "tasks_bridge.VERSION"}


def modules_loaded_by(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in loaded.stdout.split()}


def test_wrap_needs_no_django_and_its_server_waits_for_no_heavy_import():
    heavy = {"django", "celery", "aiohttp", "httpx2", "rich", "mcp"}
    assert modules_loaded_by("import dashboard.cli, tasks_bridge.capture.stdio.relay").isdisjoint({*heavy, "msgspec"})
    assert modules_loaded_by("import tasks_bridge.capture.stdio.reporter").isdisjoint(heavy)


def test_only_the_recorder_writes_tasks_and_events():
    writes = re.compile(
        r"\b(?:Task|TaskEvent)\.objects\b.*\.(?:create|update|delete|bulk_\w+|\w+_or_create)\("
        r"|(?:new_row|update_rows)\(\s*(?:Task|TaskEvent)\b|(?<!class )(?<![\w.])(?:Task|TaskEvent)\(|task\.save\("
    )
    sources = [path for folder in ("tasks_bridge", "dashboard") for path in (ROOT / folder).rglob("*.py")]
    assert {path.parent.name for path in sources if writes.search(path.read_text())} == {"recorder"}


def test_only_the_protocol_layer_and_the_demo_name_a_protocol_version():
    literals = {
        path.parent.name
        for folder in ("tasks_bridge", "dashboard")
        for path in (ROOT / folder).rglob("*.py")
        if re.search(r'"202\d-\d\d-\d\d"', path.read_text())
    }
    assert literals - {"demo"} == {"protocol"}


def test_pages_the_api_and_commands_change_servers_and_tasks_only_through_actions():
    for folder in ("pages", "api", "cli", "assistant", "importing"):
        imported = imports_under(f"dashboard/{folder}")
        assert {name for name in imported if re.search(r"open_batch|\.record$|client\.(rpc|visits)", name)} == set()
