"""Guards the benchmarks' results by counting queries, steps and bytes."""

import asyncio
import json
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
from django.db import connection
from django.http import QueryDict
from django.test import Client
from django.urls import resolve
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict
from yarl import URL

from dashboard.display import charts
from dashboard.live.feed import Feed
from dashboard.live.hub import Hub, Lane
from dashboard.live.regions import Region, Viewer, regions_for
from dashboard.models import User
from tasks_bridge import audit, recorder
from tasks_bridge.actions.authorisation import Actor
from tasks_bridge.audit import fingerprints
from tasks_bridge.audit.fingerprints import fingerprint
from tasks_bridge.capture.http.callers import Callers
from tasks_bridge.capture.http.exchange import Exchange, Upstream
from tasks_bridge.capture.http.observer import HttpObserver
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.models import AuditEntry, Server
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.polling.dispatcher import Dispatcher
from tasks_bridge.protocol import facts, sanitising
from tasks_bridge.protocol.privacy import Privacy
from tasks_bridge.search import entries, facets, paging, planning
from tasks_bridge.search.finding import finder
from tasks_bridge.storage.access import Access
from tests.support.agent import NEW
from tests.support.messages import json_values
from tests.support.processes import ROOT, eventually
from tests.support.story import RESULT, Story
from tests.support.users import new_user, socket_for

QUERIES = [
    *(
        "",
        "outcome:failed",
        "-outcome:succeeded",
        "tool:tool_1",
        "tool:tool_1 needle",
        "server:billing is:live",
        "status:working",
        "attention:any",
        "is:snoozed",
        "kind:call",
        "kind:call is:notable",
        "kind:task tool:tool_1",
        "-server:billing",
        "-tool:tool_*",
    ),
    *(
        "zq",
        "語",
        "order",
        "needle",
        "nothing-has-this",
        "args.order:needle",
        "id:no-such-id",
        "source:api",
        "client:claude",
    ),
    *("cancel:any", "duration:>1h", "ended:>2h", "changed:>2h"),
]
PATHS = [
    *(f"/tasks?q={query}" for query in QUERIES),
    *("/tasks?sort=changed&q=outcome:succeeded", "/tasks?sort=longest&q=tool:tool_1"),
    *("/tasks?sort=longest", "/tasks?sort=changed", "/", "/servers", "/agents", "/system", "/audit", "/rules"),
    "/audit?action=task.cancel&until=2020-01-01",
]


def steps(work):
    """Hundreds of SQLite's instructions."""
    counted = []
    planning._probe.cache_clear()
    connection.connection.set_progress_handler(lambda: counted.append(1), 100)
    work()
    connection.connection.set_progress_handler(None, 0)
    return len(counted)


def add_history(story, numbers):
    observations = []
    for number in numbers:
        order = "needle" if number == 7 else f"order {number}"
        observations.append(story.creation(f"t{number}", number / 1000, f"tool_{number % 3}", {"order": order}))
        observations.append(story.sighting(5, f"t{number}", status="completed", result=RESULT))
    recorder.record(observations)
    audit.append([AuditEntry(at=story.start, actor="someone", action="task.cancel") for _ in numbers])


@pytest.fixture
def browser(db):
    client = Client()
    client.force_login(User.objects.create(username="ada", role="admin"))
    return client


@pytest.mark.one_store
@pytest.mark.slow
def test_twenty_times_the_history_makes_no_page_or_batch_work_harder(story, browser, monkeypatch):
    monkeypatch.setattr(planning, "MOST_SELECTIVE_MATCHES", 50)
    monkeypatch.setattr(paging, "NEARBY", 250)
    monkeypatch.setattr(facets, "COUNTED_AT_MOST", 50)

    def measured(round_):
        assert [path for path in PATHS if browser.get(path).status_code != 200] == []
        found = {path: steps(lambda path=path: browser.get(path)) for path in PATHS}
        names = [f"new {round_} {number}" for number in range(400)]
        batches = {
            "creations": [story.creation(name, 9, "tool_1", {"order": name}) for name in names],
            "strangers": [story.observation(facts.ResultRead(json.dumps(f"{name}?"), RESULT), 9) for name in names],
            "a closed session": [story.observation(facts.SessionClosed(), 9)],
            "endings": [story.sighting(10, name, status="completed", result=RESULT) for name in names],
        }
        return found | {name: steps(lambda batch=batch: recorder.record(batch)) for name, batch in batches.items()}

    add_history(story, range(300))
    small = measured(1)
    add_history(story, range(300, 6000))
    large = measured(2)
    assert {name: (small[name], large[name]) for name in small if large[name] > 1.5 * small[name] + 30} == {}


@pytest.mark.one_store
def test_an_argument_that_is_neither_rare_nor_common_is_not_looked_for_in_every_row(story, monkeypatch):
    monkeypatch.setattr(planning, "MOST_SELECTIVE_MATCHES", 5)
    planning._probe.cache_clear()
    observations, read = [], []
    for number in range(300):
        name = "amount" if number % 25 == 0 else "size"
        observations.append(story.creation(f"t{number}", number, "tool_1", {name: number}))
        observations.append(story.sighting(400, f"t{number}", status="completed", result=RESULT))
    recorder.record(observations)
    connection.connection.create_function("has_number", 3, lambda paths, *_: read.append(paths) or True)
    try:
        assert len(finder(AllowedServers(), "args.amount:>=0", paging.Sort.NEWEST, "", 50).page().ids) == 12
    finally:
        entries.add_sqlite_functions(connection)
    assert len(read) == 12


def test_the_list_page_makes_a_fixed_number_of_queries(story, browser, django_assert_max_num_queries):
    add_history(story, range(60))
    with django_assert_max_num_queries(14):
        assert browser.get("/tasks?q=outcome:succeeded").content.count(b'<tr id="task-') == 50


def test_a_tick_with_nothing_due_is_one_query(story, django_assert_num_queries):
    fingerprints.load_key()
    Server.objects.update(survey_at=story.at(9999))
    with django_assert_num_queries(1):
        Dispatcher().dispatch_due()


def test_an_agent_that_polls_eagerly_is_journalled_once_for_each_change(db):
    fingerprints.load_key()
    journalled, url = [], URL("http://127.0.0.1:9/mcp")
    memory = SharedState(
        SimpleNamespace(append=lambda found, **_: journalled.extend(found)),
        Callers(fingerprint, lambda *fields: Access(*fields).seal()).identify,
        None,
    )
    exchange = Exchange(Upstream(1, "s", url, Privacy(), frozenset(), {}, ""), 1, "", "POST", url, [], False, "")
    for message in ("a", "a", "a", "b", "b", "a"):
        task = {"taskId": "t", "status": "working", "statusMessage": message, "pollInterval": 60_000}
        observer = HttpObserver(memory, exchange)
        observer.request_chunk(b'{"id":1,"method":"tasks/get","params":{"taskId":"t"}}', True)
        observer.reply_started(200, CIMultiDict({"content-type": "application/json"}))
        observer.reply_chunk(json.dumps({"id": 1, "result": task}).encode(), True)
    assert [each.fact.snapshot.message for each in journalled if isinstance(each.fact, facts.Seen)] == ["a", "b", "a"]


@pytest.mark.one_store
def test_many_pages_and_many_changes_share_few_renderings():
    renderings = []

    def render():
        renderings.append(1)
        return {"rows": str(len(renderings))}

    async def watch():
        hub, pages = Hub(), [asyncio.Event() for _ in range(200)]
        assert len({hub.subscribe(Region(render, gap=0.01, refresh=60), page) for page in pages}) == 1
        await asyncio.gather(*(page.wait() for page in pages))
        for page in pages:
            page.clear()
            hub.note_change()
        await asyncio.gather(*(page.wait() for page in pages))

    asyncio.run(watch())
    assert len(renderings) == 2


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("took", "failing", "lane_rests_until", "due_at"),
    [(10, False, 0, 113), (0.01, False, 200, 103.01), (0.01, False, 0, 100.5), (0.1, True, 0, 101.1)],
)
def test_a_slow_region_rests_and_none_waits_long_for_its_lane(took, failing, lane_rests_until, due_at):
    feed = Feed(Region(dict, gap=0.5))
    lane = Lane(6, rested_at=lane_rests_until)
    assert lane.due_at(feed, changed_at=0) < 0
    feed.rendered_at, feed.took, feed.failing = 100, took, failing
    assert lane.due_at(feed, changed_at=100) == pytest.approx(due_at)


def test_a_round_reads_once_for_every_role_and_shows_each_only_its_own(story, django_assert_num_queries, monkeypatch):
    # A loaded machine must neither cut the round short nor outlast what was prepared.
    monkeypatch.setattr("dashboard.live.hub._HEAVY", 60)
    monkeypatch.setattr("dashboard.live.feed._PREPARED_LASTS", 600)
    Story("ledger", "other").create("theirs")
    mine, view = story.create("mine"), resolve("/tasks").func
    actors = [Actor("", "viewer"), Actor("", "operator"), Actor("", "operator", allowed=AllowedServers("billing"))]
    regions = [regions_for(view, Viewer(actor, QueryDict(), ""), {}) for actor in actors]
    feeds = [Feed(next(region for region in each if "rows" in region.fragments())) for each in regions]
    Lane(1).render(feeds)
    recorder.record([story.sighting(5, "mine", message="halfway")])
    # Each scope's ids, and then the revisions and the changed task for all.
    with django_assert_num_queries(4):
        rendered = Lane(1).render(feeds)
    shown = [rendered[feed]["rows"] for feed in feeds]
    assert [len(rows) for rows in shown] == [2, 2, 1]
    html = [rows[f"task-{mine.pk}"] for rows in shown]
    assert [("halfway" in row, "checkbox" in row) for row in html] == [(True, False), (True, True), (True, True)]


def test_one_change_sends_a_page_one_row(lens, connect):
    server, name, agent = connect(NEW)
    server.poll_hint = 60_000
    last = [agent.start("work") for _ in range(50)][-1]
    lens.task(name, last)
    with socket_for(lens, new_user(lens, role="operator")[1], f"/tasks?q=server:{name}") as socket:
        whole = eventually(lambda: "#rows" in (frame := socket.recv(10)) and frame)
        server.tasks[last]["statusMessage"] = "halfway"
        agent.status(last)
        patch = eventually(lambda: "halfway" in (frame := socket.recv(10)) and frame)
    assert (whole.count('<td class="what"'), patch.count('<td class="what"')) == (50, 1)


_TELLING = ["pass", "PWD", "x.secret", "api key", "value", "name", "--", "token", "=", ": ", '"', "\n", "a", "{", "}"]
_TELLING += ["sk-" + "a" * 24, "http://u:p@h", "Bearer abcdefgh12345", "AKIA" + "A" * 16, "taskId", "\ud800", "é"]
_texts = st.lists(st.sampled_from(_TELLING), max_size=4).map("".join)


@pytest.mark.one_store
@given(json_values | st.recursive(_texts, lambda inner: st.lists(inner) | st.dictionaries(_texts, inner), max_leaves=4))
def test_the_short_cut_for_harmless_messages_changes_nothing(value):
    walked = sanitising._Copier(10_000, sanitising.USUAL).copy(value, 0)
    assert sanitising.sanitise(value, 10_000) == sanitising.dump(walked)


@pytest.mark.one_store
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="glibc isn't installed")
def test_threads_share_the_memory_that_they_free():
    script = """import ctypes, threading
from dashboard.cli.setup import with_django
allocating = threading.Thread(target=bytearray, args=[100_000])
with_django(lambda: (allocating.start(), allocating.join(), ctypes.CDLL(None).malloc_stats()))()"""
    said = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stderr
    assert said.count("Arena") == 1, said


@pytest.mark.one_store
def test_a_trend_is_one_short_path_in_which_no_count_is_too_small_to_see():
    assert charts.trend([1000, 0, 500, 1]) == "M0 100v-100h8V100zM20 100v-50h8V100zM30 100v-8h8V100z"
    assert charts.trend([0, 0]) == ""
