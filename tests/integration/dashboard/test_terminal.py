import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.agent import NEW
from tests.support.instance import COMMAND, unique
from tests.support.processes import ROOT, Process, eventually, free_port


def remote(lens):
    return {"TASKLENS_URL": lens.url, "TASKLENS_TOKEN": lens.token, "TASKLENS_DATA_DIR": os.devnull}


@pytest.mark.parametrize("where", [pytest.param("remote", marks=pytest.mark.one_store), "local"])
@pytest.mark.slow
def test_a_server_is_added_and_its_tasks_are_listed_shown_cancelled_and_exported(lens, scripted, tmp_path, where):
    def run(*arguments, code=0):
        done = lens.run(*arguments, env=remote(lens) if where == "remote" else {}, check=False)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done
        return done.stdout

    server, name = scripted(NEW), unique("server")
    assert run("servers", "add", name, server.url) == f"{lens.url}/mcp/{name}\n"
    agent = lens.agent(name, NEW)
    odd, stubborn = (lens.task(name, agent.start(tool, {"n": 1})) for tool in ("[red]\x1b]0;title\x07", "hang"))
    header, row = run("tasks", "list", f"server:{name}", "-tool:hang").splitlines()
    assert (header.split()[:3], row.split()[:3]) == (
        ["ID", "SERVER", "TOOL"],
        [str(odd["id"]), name, "[red]�]0;title�"],
    )
    assert "1 of 1 confirmed" in run("tasks", "cancel", str(odd["id"]), "--reason", "by hand")
    assert (lens.audit(odd)[0]["actor"], lens.audit(odd)[0]["reason"]) == (
        {"remote": "token:tests", "local": "command line"}[where],
        "by hand",
    )
    run("tasks", "export", f"server:{name}", "--output", str(tmp_path / "tasks.csv"))
    assert len((tmp_path / "tasks.csv").read_bytes().splitlines()) == 3
    if where == "remote":
        server.on["tasks/cancel"] = lambda *_: {"error": {"code": -32601, "message": "no"}}
        assert "refused" in run("tasks", "cancel", "--query", f"server:{name}", "--reason", "all", code=3)
        assert "asked to cancel: all" in run("tasks", "show", str(stubborn["id"]))
        assert json.loads(run("tasks", "list", f"id:{odd['id']}", "--json"))[0]["arguments"] == {"n": 1}
        assert [s["name"] for s in json.loads(run("servers", "list", "--json"))] == [name]
        assert "Reachable" in run("servers", "check", name)
        server.stop()
        assert "Unreachable" in run("servers", "check", name, code=3)
        server.start()
        run("servers", "remove", name, "--yes")
        assert lens.get("/servers")["items"] == []


@pytest.mark.one_store
@pytest.mark.slow
def test_a_mistake_is_one_line(lens):
    cases = [
        (["tasks", "list", "stauts:x"], {}, "Did you mean status"),
        (["tasks", "list", "\udcff"], {}, "valid text"),
        (["tasks", "show", "987654"], {}, "There is no task 987654"),
        (["servers", "list"], {"TASKLENS_TOKEN": "wrong"}, "TASKLENS_TOKEN is wrong"),
        (["servers", "list"], {"TASKLENS_TOKEN": ""}, "needs a TASKLENS_TOKEN"),
        (["servers", "list"], {"TASKLENS_URL": f"http://127.0.0.1:{free_port()}"}, "refused"),
        (["servers", "list"], {"TASKLENS_URL": f"{lens.url}/tasks"}, "Check TASKLENS_URL"),
        (["servers", "list"], {"TASKLENS_URL": "localhost:8000"}, "must look like"),
    ]
    for arguments, env, words in cases:
        done = lens.run(*arguments, env=remote(lens) | env, check=False)
        assert (done.returncode, done.stdout, done.stderr.count("\n"), words in done.stderr) == (1, "", 1, True), done


@pytest.mark.one_store
def test_watching_follows_a_task_in_a_pipe_and_on_a_terminal(lens, connect, tmp_path):
    server, name, agent = connect(NEW)
    lens.task(name, task_id := agent.start("work"))
    command, (screen, terminal) = [*COMMAND, "tasks", "list", f"server:{name}", "--watch"], pty.openpty()
    piped = Process([*command, "--json"], tmp_path / "log", remote(lens), cwd=ROOT)
    shown = subprocess.Popen(command, env={**os.environ, **remote(lens), "TERM": "xterm"}, cwd=ROOT, stdout=terminal)
    piped.wait_for(lambda: piped.output)
    server.finish(task_id)
    eventually(lambda: b"succeeded" in os.read(screen, 65536), every=0)
    piped.wait_for(lambda: "succeeded" in piped.output)
    shown.send_signal(signal.SIGINT)
    assert (piped.stop(signal.SIGINT), shown.wait(10)) == (0, 0)
    assert [json.loads(line)[0]["outcome"] for line in piped.output.splitlines()] == [None, "succeeded"]


@pytest.mark.one_store
@pytest.mark.slow
def test_importing_before_the_first_start_runs_nothing_and_overwrites_nothing(tmp_path):
    def run(*arguments):
        env = {**os.environ, "TASKLENS_DATA_DIR": str(tmp_path / "data")}
        return subprocess.run([*COMMAND, *arguments], env=env, cwd=ROOT, capture_output=True, text=True, input="")

    config = json.dumps(
        {"mcpServers": {"é": {"command": "touch", "args": [str(tmp_path / "ran")]}}}, ensure_ascii=False
    )
    (file := tmp_path / "mcp.json").write_text(config, "utf-16")
    assert "File exists" in run("servers", "import", str(file), "--output", str(file)).stderr
    done = run("servers", "import", str(file))
    assert "é: added as e (stdio)" in done.stderr
    assert os.access(json.loads(done.stdout)["mcpServers"]["é"]["command"], os.X_OK)
    assert (file.read_text("utf-16"), (tmp_path / "ran").exists()) == (config, False)
    listed = run("servers", "list")
    assert ("Not started yet" in listed.stdout, "isn't polling" in listed.stderr) == (True, True)
