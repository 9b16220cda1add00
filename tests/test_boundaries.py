import ast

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
