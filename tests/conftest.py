import contextlib
import json
import os
import re
import sqlite3
import subprocess

import psutil
import pytest
from django.db import connection
from django.db.backends.signals import connection_created
from hypothesis import HealthCheck, settings

from dashboard.cli.setup import importing
from tests.support.agent import NEW, OLD
from tests.support.cluster import Cluster
from tests.support.empty_stores import empty_sqlite
from tests.support.instance import POSTGRES_URL, Tasklens
from tests.support.issuer import Issuer
from tests.support.peers import PATH, Peer
from tests.support.processes import PEERS_CACHE, ROOT, need
from tests.support.receivers import Inbox
from tests.support.scripted import Scripted
from tests.support.services import TEMPLATE
from tests.support.sidecar import Sidecar
from tests.support.stdio import StdioAgent, peer_command
from tests.support.story import Story

OWN_PROCESSES = {"start_tasklens", "cluster", "start_peer", "start_sidecar", "wrapped"}
BYTES_A_WORKER = 600_000_000
# Each keeps a core busy. With one in every worker, pages would be too starved to answer a click.
BROWSERS_AT_ONCE = 2

pytest.register_assert_rewrite("tests.system.faults")
# Making examples is slow on a loaded machine, which is no fault of a test's.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {report.longrepr[-1]}"
    return report


def is_repeated(item):
    """Whether it runs on PostgreSQL too. Chromium and the Python peers are slow to start, and test no store."""
    has_slow_peer = "start_peer" in item.fixturenames and not re.search(r"\[ts[12][]-]", item.name)
    return not (has_slow_peer or item.path.parent.name == "browser" or item.get_closest_marker("one_store"))


def is_slow(item):
    """Whether the quick suite leaves it out. A test is slow if it starts processes of its own, or says so."""
    folder = item.path.relative_to(ROOT / "tests").parts[0]
    starts_processes = folder in ("browser", "system") or not OWN_PROCESSES.isdisjoint(item.fixturenames)
    return (starts_processes or item.get_closest_marker("long")) and not item.get_closest_marker("quick")


def further_cases(items):
    """Of a test on the shared Tasklens, the quick suite needs only one case."""
    seen = set()
    for item in items:
        if "lens" in item.fixturenames and not (item.get_closest_marker("slow") or item.get_closest_marker("quick")):
            if item.function in seen:
                yield item
            seen.add(item.function)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Tests often wait, so each core takes several workers, if there is the memory for their processes."""
    # A slow test starts processes that work for as long as it lasts, so crowding such tests only makes more work.
    workers_a_core = 3 if config.option.markexpr == "not slow" else 2
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(2, min(workers_a_core * cores, psutil.virtual_memory().total // BYTES_A_WORKER, 16))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests stay to the end, so the garbage collector needn't keep walking them."""
    with importing():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    browser_files = sorted({item.path for item in items if item.path.parent.name == "browser"})
    for item in items:
        if is_slow(item):
            item.add_marker(pytest.mark.slow)
        if item.path in browser_files and not item.get_closest_marker("long"):
            lane = browser_files.index(item.path) % BROWSERS_AT_ONCE
            item.add_marker(pytest.mark.xdist_group(f"browser-{lane}"))
    if POSTGRES_URL:
        config.hook.pytest_deselected(items=[item for item in items if not is_repeated(item)])
        items[:] = filter(is_repeated, items)
    else:
        # CI runs only the quick suite on PostgreSQL, so there it keeps every case.
        for item in further_cases(items):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings_parallel_suffix):
    """The tests' own database starts as a copy, which leaves Django nothing to migrate."""
    if POSTGRES_URL:
        connection.settings_dict["TEST"]["TEMPLATE"] = TEMPLATE
        return

    def fill(connection, **_):
        if connection.is_in_memory_db():
            connection_created.disconnect(fill)
            with contextlib.closing(sqlite3.connect(f"{empty_sqlite().as_uri()}?immutable=1", uri=True)) as empty:
                empty.backup(connection.connection)

    connection_created.connect(fill, weak=False)


@pytest.fixture(scope="session")
def shared_tasklens(tmp_path_factory):
    instance = Tasklens(tmp_path_factory.mktemp("tasklens"))
    yield instance
    instance.close()


@pytest.fixture
def lens(shared_tasklens):
    """A running Tasklens that tests share. Each adds servers of its own, and must cause no error in the log."""
    logged = len(shared_tasklens.process.output)
    yield shared_tasklens
    for server in shared_tasklens.get("/servers")["items"]:
        shared_tasklens.api.delete(f"/servers/{server['name']}")
    assert shared_tasklens.process.output[logged:] == ""


@pytest.fixture
def start_tasklens(tmp_path):
    """For tests that stop, restart or configure it."""
    started = []

    def start(*arguments, name="tasklens", **options):
        (tmp_path / name).mkdir()
        started.append(Tasklens(tmp_path / name, *arguments, **options))
        return started[-1]

    yield start
    for instance in started:
        instance.close()


@pytest.fixture
def start_peer(tmp_path):
    started = []

    def start(name, **env):
        started.append(Peer(name, tmp_path, **env))
        return started[-1]

    yield start
    for peer in started:
        peer.stop()


@pytest.fixture
def scripted():
    started = []

    def start(version=OLD, tls=None):
        started.append(Scripted(version, tls))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def connect(lens, scripted):
    """A scripted server, its name in Tasklens, and an agent that calls it through the gateway."""

    def start(version=OLD, **settings):
        server = scripted(version)
        name = lens.add_server(server.url, **settings)
        return server, name, lens.agent(name, version)

    return start


@pytest.fixture
def story(db):
    return Story()


@pytest.fixture
def inbox(scripted):
    return Inbox(scripted())


@pytest.fixture
def cluster(tmp_path):
    with contextlib.closing(Cluster(tmp_path, TASKLENS_LOG_FORMAT="json")) as started:
        yield started


@pytest.fixture
def issuer(scripted):
    return Issuer(scripted())


@pytest.fixture
def wrapped(tmp_path):
    started = []

    def start(lens, server, peer):
        version = NEW if peer in ("fastmcp4", "ts2") else OLD
        started.append(StdioAgent(tmp_path / "client", lens, server, peer_command(peer), version))
        return started[-1]

    yield start
    for agent in started:
        agent.kill()


@pytest.fixture(scope="session")
def call_with_sdk():
    # Running the peer installs the SDK, and it ends with its input.
    subprocess.run(peer_command("ts1"), input=b"", capture_output=True, env={**os.environ, "PATH": PATH})
    script = (ROOT / "tests/peers/ts1_oauth_client.mjs").read_text()

    def call(url, *key):
        command = [need("node"), "--input-type=module", "-", url, *key]
        done = subprocess.run(command, input=script, cwd=PEERS_CACHE / "ts1", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call


@pytest.fixture
def start_sidecar(tmp_path):
    started = []

    def start(lens, upstream, name=None, **options):
        started.append(Sidecar(tmp_path, lens, upstream, name, **options))
        return started[-1]

    yield start
    for sidecar in started:
        sidecar.process.stop()
