import itertools
import json
import os
import random
import select
import signal
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.server import serve

from tasks_bridge.audit import fingerprints
from tasks_bridge.capture.reporting import wire
from tasks_bridge.capture.stdio import lines
from tasks_bridge.capture.stdio.observer import StdioObserver
from tasks_bridge.capture.stdio.withholding import WithheldReplies
from tasks_bridge.ingest.reports import Link, record_report
from tasks_bridge.models import AuditEntry, Task
from tasks_bridge.protocol import facts
from tests.support.agent import NEW
from tests.support.instance import unique
from tests.support.processes import eventually, free_port
from tests.support.stdio import start_wrap


def unwatched(tmp_path, script, key="key", url=None):
    return start_wrap(tmp_path, url or f"http://127.0.0.1:{free_port()}", key, "s", [sys.executable, "-c", script])


def reporter_of(wrap):
    children = psutil.Process(wrap.pid).children
    return eventually(lambda: [child for child in children() if "tasks_bridge.capture.stdio" in child.cmdline()])[0]


@pytest.mark.parametrize(
    "peer",
    [*(pytest.param(name, marks=pytest.mark.one_store) for name in ("sdk1", "fastmcp3", "fastmcp4")), "ts1", "ts2"],
)
def test_tasks_are_followed_cancelled_and_lost_with_their_process(lens, wrapped, peer):
    agent = wrapped(lens, server := unique("stdio"), peer)
    done, cancelled, left = agent.start("sleep", {"seconds": 1}), agent.start("hang"), agent.start("hang")
    assert "slept 1" in str(agent.result(done))
    task = lens.task(server, done, outcome="succeeded", source="stdio", tool="sleep", agent=lens.agent_name)
    assert (task["arguments"], "slept 1" in str(task["result"]), task["client"]) == (
        {"seconds": 1},
        True,
        "test-client 1.2",
    )
    lens.cancel(lens.task(server, cancelled))
    lens.task(server, cancelled, outcome="cancelled", cancel="confirmed")
    assert agent.status(cancelled) == "cancelled"
    agent.process.send_signal(signal.SIGKILL if peer == "ts2" else signal.SIGTERM)
    note = lens.task(server, left, outcome="lost")["note"]
    assert ("was killed" if peer == "ts2" else "was ended by signal 15") in note
    assert all(message.get("id", 0) < 1000 for message in agent.heard if "method" not in message)


def test_copies_share_a_name_and_each_gets_only_its_own_requests(lens, wrapped):
    server = unique("stdio")
    first, second = (wrapped(lens, server, "ts2") for _ in range(2))
    asking, hung = first.start("ask"), second.start("hang")
    second.kill()
    lens.task(server, hung, outcome="lost")
    task = eventually(lambda: (found := lens.task(server, asking))["input_requests"] and found)
    lens.post(f"/tasks/{task['id']}/answer", key=next(iter(task["input_requests"])), content={"name": "Ada"})
    assert "hello Ada" in str(lens.task(server, asking, outcome="succeeded")["result"])
    assert lens.get(f"/servers/{server}")["transport"] == "stdio"
    refused = [lens.api.post(path, json={}) for path in (f"/tasks/{task['id']}/rerun", f"/servers/{server}/check")]
    assert all("stdio server" in response.text for response in refused)


@pytest.mark.one_store
@pytest.mark.long
def test_a_worker_reaches_a_wrap_on_another_node_and_an_outage_loses_nothing(cluster, wrapped, tmp_path):
    node = cluster.add_node()
    cluster.add("worker"), cluster.add("beat")
    stays, leaves, crashes = (wrapped(node, "files", "ts1") for _ in range(3))
    node.cancel(node.task("files", first := stays.start("hang")))
    node.task("files", first, outcome="cancelled")

    node.process.stop()
    live, finished = stays.start("hang", {"password": "hunter2-planted"}), leaves.start("sleep", {"seconds": 0})
    leaves.request("tasks/result", {"taskId": finished})
    leaves.process.terminate()
    assert leaves.process.wait(10) == -signal.SIGTERM
    cut_off = crashes.start("hang")

    def spooled():
        return b"".join(path.read_bytes() for path in (tmp_path / "client").rglob("*.sqlite3*"))

    eventually(lambda: cut_off.encode() in spooled())
    reporter_of(crashes.process).kill()
    assert (crashes.status(cut_off), b"planted" in spooled()) == ("working", False)
    crashes.kill()
    node.start()
    node.task("files", finished, outcome="succeeded")
    node.cancel(node.task("files", live, timeout=30))
    node.task("files", live, outcome="cancelled", timeout=40)
    for path in (tmp_path / "client").rglob("*.sqlite3"):
        os.utime(path, (path.stat().st_mtime - 10,) * 2)
    wrapped(node, "files", "ts1")
    assert "process is gone" in node.task("files", cut_off, outcome="lost")["note"]
    assert len(node.tasks("")) == 4


@pytest.mark.one_store
def test_bytes_and_the_exit_code_pass_unchanged_while_tasklens_is_down(tmp_path):
    sent = random.Random(1).randbytes(300_000) + b"\r\n\n" + b"x" * 9_000_000 + b'\n{"taskId": no newline'
    script = "import os, shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer); sys.stdout.flush()"
    wrap = unwatched(tmp_path, f"{script}; os.write(2, b'\\xff' + os.environb.get(b'TASKLENS_KEY', b'')); sys.exit(42)")
    assert (*wrap.communicate(sent, 30), wrap.returncode) == (sent, b"\xff", 42)


@pytest.mark.one_store
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_reaches_the_server(tmp_path, number):
    handle = "" if number == signal.SIGKILL else f"signal.signal({number:d}, lambda *_: os._exit({number:d}));"
    wrap = unwatched(
        tmp_path, f"import os, signal, time; {handle} print(os.getpid(), flush=True)\nwhile True: time.sleep(0.1)"
    )
    server = psutil.Process(int(wrap.stdout.readline()))
    wrap.send_signal(number)
    assert wrap.wait(10) == (-number if number == signal.SIGKILL else number)
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.one_store
@pytest.mark.slow
def test_a_signal_to_the_group_arrives_once(tmp_path):
    count = "got = []; signal.signal(2, lambda *_: got.append(1)); print(flush=True)\nwhile not got: time.sleep(0.05)"
    wrap = unwatched(tmp_path, f"import signal, sys, time; {count}\ntime.sleep(0.5); sys.exit(len(got))")
    wrap.stdout.readline()
    os.killpg(wrap.pid, signal.SIGINT)
    assert wrap.wait(10) == 1


@pytest.mark.one_store
@pytest.mark.slow
def test_wrap_ends_with_its_server_whatever_is_left_of_the_output(tmp_path):
    def start(script):
        return start_wrap(tmp_path, f"http://127.0.0.1:{free_port()}", "key", "s", [f"sh -c '{script}'"], stderr=None)

    unread, quiet, chatty = (
        start("yes"),
        start("sleep 20 & printf abc"),
        start("(while echo; do sleep 0.05; done) & exit 3"),
    )
    unread.stdout.readline()
    unread.terminate()
    assert (unread.wait(10), chatty.wait(10), quiet.wait(10), quiet.stdout.read()) == (-signal.SIGTERM, 3, 0, b"abc")


@pytest.mark.one_store
@pytest.mark.parametrize("is_signalled", [False, True])
@pytest.mark.slow
def test_a_server_goes_on_after_the_launcher_that_started_it(tmp_path, is_signalled):
    wrap = unwatched(tmp_path, "import os, subprocess; print(os.getpid(), subprocess.Popen('cat').pid, flush=True)")
    launcher, server = map(int, wrap.stdout.readline().split())
    server = psutil.Process(server)
    eventually(lambda: not psutil.pid_exists(launcher))
    time.sleep(2)
    os.write(wrap.stdin.fileno(), b"still there?\n")
    assert wrap.stdout.readline() == b"still there?\n"
    wrap.terminate() if is_signalled else wrap.stdin.close()
    assert wrap.wait(10) == 0
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.one_store
@pytest.mark.parametrize("has_answered", [True, False])
@pytest.mark.slow
def test_a_helper_that_a_server_leaves_behind_does_not_keep_wrap_running(tmp_path, has_answered):
    said = '{"result": 1}' if has_answered else "starting"
    wrap = unwatched(tmp_path, f"import subprocess; print(subprocess.Popen(['sleep', '60']).pid, {said!r})")
    helper = psutil.Process(int(wrap.stdout.readline().split()[0]))
    if not has_answered:
        time.sleep(0.5)
        wrap.stdin.close()
    assert wrap.wait(20) == 0
    helper.kill()


@pytest.mark.one_store
@pytest.mark.slow
def test_an_answer_counts_though_the_server_had_ended_before_it_was_read(tmp_path):
    script = """exec 3<&0; sleep 60 <&3 & echo $!; seq 5000; echo '{"result": 1}'"""
    wrap = start_wrap(tmp_path, f"http://127.0.0.1:{free_port()}", "key", "s", ["sh", "-c", script])
    helper = psutil.Process(int(wrap.stdout.readline()))
    assert wrap.wait(20) == 0
    assert wrap.stdout.read().endswith(b'{"result": 1}\n')
    helper.kill()


def test_a_log_line_is_no_reply_and_a_request_too_large_for_its_id_is_still_matched():
    observer, call = (
        StdioObserver(),
        b'{"method": "tools/call", "params": {"name": "big", "task": {}, "arguments": {"a": "xx',
    )
    said = [b'{"level": 30, "error": "a log"}', b'{"jsonrpc": "2.0", "id": 7, "result": {"task": {"taskId": "t"}}}']
    list(observer.from_client(call, False, now := datetime.now(UTC)))
    assert [entry.fact.call.name for line in said for entry in observer.from_server(line, True, now)] == ["big"]


@pytest.mark.one_store
def test_a_new_key_takes_over_what_the_old_one_left_and_a_removed_server_stays_removed(lens, wrapped, tmp_path):
    name, server = unique("agent"), unique("stdio")
    first = wrapped(SimpleNamespace(url=lens.url, key=lens.post("/agents", name=name)["key"]), server, "ts1")
    lens.task(server, first.start("hang"))
    renewed = SimpleNamespace(url=lens.url, key=lens.post(f"/agents/{name}/key")["key"])
    eventually(lambda: lens.tasks(f"server:{server} attention:unreachable"), 30)
    unreported, reporter = first.start("hang"), reporter_of(first.process)
    first.kill()
    eventually(lambda: not reporter.is_running() or reporter.status() == psutil.STATUS_ZOMBIE)
    for path in (tmp_path / "client").rglob("*.sqlite3"):
        os.utime(path, (path.stat().st_mtime - 10,) * 2)
    second = wrapped(renewed, server, "ts1")
    lens.task(server, unreported, outcome="lost", tool="hang")
    lens.api.delete(f"/servers/{server}")
    second.start("hang")
    eventually(lambda: "was removed" in (tmp_path / "client" / "wrap.log").read_text(), 30)
    assert lens.api.get(f"/servers/{server}").status_code == 404


@pytest.mark.one_store
@pytest.mark.slow
def test_a_frozen_reporter_holds_up_no_client(tmp_path):
    wrap = unwatched(tmp_path, "import sys\nfor line in sys.stdin: print(line, end='', flush=True)")
    (reporter := reporter_of(wrap)).suspend()
    sent = (b'{"taskId": "%s"}\n' % (b"x" * 100_000)) * 100
    try:
        assert wrap.communicate(sent, 20)[0] == sent
    finally:
        reporter.kill()


@pytest.mark.one_store
@pytest.mark.slow
def test_a_wrong_setting_is_named_once_and_the_server_still_runs(lens, scripted, tmp_path):
    taken = lens.add_server(scripted().url)
    for key, server, words in (
        ("wrong", "s", b"TASKLENS_KEY is wrong"),
        ("", "s", b"isn't set"),
        (lens.key, taken, b"HTTP server"),
    ):
        wrap = start_wrap(tmp_path, lens.url, key, server, ["cat"])
        assert words in wrap.stderr.readline()
        assert wrap.communicate(b"still here\n", 20) == (b"still here\n", b"")
    missing = start_wrap(tmp_path, lens.url, lens.key, "s", ["no-such-program"])
    assert (b"can't run no-such-program" in missing.communicate()[1], missing.returncode) == (True, 127)


@pytest.mark.one_store
@pytest.mark.slow
def test_only_task_methods_reach_the_server(tmp_path):
    def ask(socket):
        for method in ("tools/call", "resources/read", "initialize", "tasks/get"):
            body = json.dumps({"id": "1", "method": method, "params": {"taskId": "t\n"}})
            socket.send(wire.pack(wire.Request(body.encode())))
        list(socket)

    with serve(ask, "127.0.0.1", port := free_port()) as pretender:
        threading.Thread(target=pretender.serve_forever, daemon=True).start()
        wrap = unwatched(tmp_path, "import sys; sys.stderr.write(sys.stdin.readline())", url=f"http://127.0.0.1:{port}")
        assert json.loads(wrap.stderr.readline())["method"] == "tasks/get"
        assert wrap.wait(20) == 0


def test_a_report_is_recorded_once_by_our_clock_and_is_not_trusted(story):
    fingerprints.load_key()
    their_now = datetime(1999, 1, 1, tzinfo=UTC)
    call = facts.Call("tools/call", "t\0ol", '{"password": "planted"}', trace_id="../../admin")
    said = [
        facts.Created('"t"', "a" * 32, call, facts.Snapshot("working", ttl=-5, input_requests="[1]")),
        facts.Protected("{}"),
        facts.Logged('"t"', "hello", raw="not JSON"),
        facts.Logged('"t"', "once"),
    ]
    at = their_now - timedelta(seconds=60)
    entries = [(number, wire.encode_entry(wire.Entry(fact, at, at, NEW))) for number, fact in enumerate(said, 1)]
    for _ in range(2):
        record_report(Link("link", story.server.pk, story.agent.pk, ""), wire.Report(their_now, entries))
    task = Task.objects.get()
    assert 59 < (datetime.now(UTC) - task.created_at).total_seconds() < 70
    assert (task.tool, task.trace_id, "planted" in task.payload.arguments) == ("t\\u0000ol", "", False)
    assert [event.message for event in task.events.filter(kind="log")] == ["once"]
    assert AuditEntry.objects.get(action="history.gap").detail.startswith("2 of the observations")


@pytest.mark.one_store
@pytest.mark.slow
def test_what_is_not_a_line_of_json_is_passed_on_at_once(tmp_path):
    wrap = start_wrap(tmp_path, f"http://127.0.0.1:{free_port()}", "key", "s", ["cat"], bufsize=0)
    for piece in (b"Password: ", b"Content-Length: 2\r\n\r\n{}", b'\n{"id": 1}', b'\n{"half', b"\xff"):
        wrap.stdin.write(piece)
        got = b""
        while got != piece and select.select([wrap.stdout], [], [], 20)[0]:
            got += os.read(wrap.stdout.fileno(), 100)
        assert got == piece
    wrap.stdin.close()
    assert wrap.wait(20) == 0


OUR_REPLY = b'{"result": {"a": [true, null, -1.5e+3, "\\u00e9\\"\xc3\xa9"]}, "id": 1234567890}\n'
THEIRS = [b'{"id": 1, "result": "1234567890"}\n', b'{"id": 1234567890, "method": "ping"}\n', b"Loading... ", b"{oops\n"]


@pytest.mark.one_store
@given(st.permutations([OUR_REPLY, *THEIRS]), st.lists(st.integers(0, 200), max_size=30))
def test_however_the_output_is_cut_the_client_gets_all_but_our_reply(parts, cuts):
    ours, to_client, to_us, stream = lines.OwnRequests(), [], [], b"".join(parts)
    ours.add(b'{"id": 1234567890}')
    output = lines.ServerOutput(
        ours, WithheldReplies(), lambda piece, _: to_client.append(piece), lambda _, reply: to_us.append(reply)
    )
    for start, end in itertools.pairwise([0, *sorted(cuts), len(stream)]):
        output.feed(stream[start:end])
    expected = stream.replace(b"... " + OUR_REPLY, b"... \n").replace(OUR_REPLY, b"")
    assert (b"".join(to_client), [*map(bytes.strip, to_us)]) == (expected, [OUR_REPLY.strip()])


@pytest.mark.one_store
@given(st.lists(st.integers(0, 200)), st.sampled_from([b"7", b'"7"', b"7.0"]))
def test_a_reply_to_a_cancelled_call_is_withheld_however_it_is_split(cuts, echoed_id):
    late = b'{"jsonrpc": "2.0", "id": %s, "result": {"content": []}}\n' % echoed_id
    others = [b'{"id": 7, "method": "roots/list"}\n', b'{"id": 8, "result": {"structuredContent": {"id": 7}}}\n']
    withheld, to_client, stream = WithheldReplies(), [], late.join(others)
    withheld.add(b"7")
    output = lines.ServerOutput(lines.OwnRequests(), withheld, lambda piece, _: to_client.append(piece), print)
    for start, end in itertools.pairwise([0, *sorted(cuts), 999]):
        output.feed(stream[start:end])
    assert b"".join(to_client) == b"".join(others)


@pytest.mark.one_store
def test_a_batch_keeps_its_other_replies():
    withheld = WithheldReplies()
    withheld.add(b"7")
    assert json.loads(withheld.without_withheld(b'[{"id": 7, "result": 1}, {"id": 8, "result": 2}]')) == [
        {"id": 8, "result": 2}
    ]


@pytest.mark.one_store
@given(st.lists(st.integers(0, 200), max_size=20))
def test_only_the_id_of_a_request_that_reuses_one_changes_however_the_lines_are_cut(cuts):
    request = b'[{"params": {"arguments": {"id": 7, "sum": 0.10000000000000000001}}, "id": %b, "method": "tools/call"},'
    request += b' {"id": 7, "result": "an answer to the server"}, {"id": 8, "method": "ping"}]\n'
    reply = b'{"result": {"id": 7, "sum": 1e999}, "id": %b}\n'
    withheld, to_client, observed = WithheldReplies(), [], []
    withheld.add(b"7")
    client = lines.ClientInput(withheld, lambda line, _: observed.append(line))
    output = lines.ServerOutput(lines.OwnRequests(), withheld, lambda piece, _: to_client.append(piece), print)
    spans = list(itertools.pairwise([0, *sorted(cuts), 999]))
    sent = b"".join(client.feed((request % b"7")[start:end]) for start, end in spans)
    alias = b"%d" % json.loads(sent)[0]["id"]
    assert (sent, observed) == (request % alias, [sent])
    for start, end in spans:
        output.feed((reply % b'7, "late": true' + reply % alias)[start:end])
    assert b"".join(to_client) == reply % b"7"


@pytest.mark.one_store
def test_a_reply_that_was_withheld_for_a_cancel_that_came_too_late_is_given_back():
    withheld, reply = WithheldReplies(), b'{"id": 7, "result": "of the next call with this id"}'
    withheld.add(b"7")
    assert withheld.without_withheld(reply) == b""
    assert (withheld.forget(b"7"), withheld.without_withheld(reply)) == ([reply], None)


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("log", "passed"),
    [
        (b"got {'id': 1234567890, 'method': 'tasks/get'}\n", None),
        (b'got {"id": 1234567890, "method": "tasks/get"} from the client\n', None),
        (b'{"level": "info", "id": 1234567890}\n', None),
        (b"sending " + OUR_REPLY, b"sending \n"),
    ],
)
def test_a_log_line_about_our_request_spoils_no_reply(log, passed):
    ours, to_client, to_us = lines.OwnRequests(), [], []
    ours.add(b'{"id": 1234567890}')
    output = lines.ServerOutput(
        ours, WithheldReplies(), lambda piece, _: to_client.append(piece), lambda _, reply: to_us.append(reply)
    )
    output.feed(log + OUR_REPLY + THEIRS[0])
    assert (b"".join(to_client), set(to_us)) == ((passed or log) + THEIRS[0], {OUR_REPLY})
