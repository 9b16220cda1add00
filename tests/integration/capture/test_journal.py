import asyncio
import contextlib
import json
import sqlite3

import pytest
from django.db import InternalError, OperationalError, ProgrammingError
from django.utils import timezone

from tasks_bridge import limits, recorder
from tasks_bridge.capture.http import journal_writer
from tasks_bridge.capture.journal import Journal
from tasks_bridge.capture.observations import Caller, Observation, encode
from tasks_bridge.ingest.gateway_journal import drain_once
from tasks_bridge.models import AuditEntry, JournalCursor, Task, TaskEvent
from tasks_bridge.protocol import facts
from tests.support.agent import OLD
from tests.support.processes import eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.sqlite3"


def write(path, observations):
    async def append():
        (writer := journal_writer.JournalWriter(lambda: Journal(path))).append(observations)
        assert await writer.close() == []

    asyncio.run(append())
    return Journal(path)


@pytest.mark.parametrize("count", [1, 40_000])
def test_any_number_of_entries_is_written_whole_by_one_statement(count):
    """Each further step would wait for the GIL, and agents' replies with it."""
    bodies, statements = [f"é\0{number}".encode() + b"\xff" for number in range(count)], []
    with contextlib.closing(Journal(None)) as journal:
        journal.file.set_trace_callback(statements.append)
        journal.append("run", bodies)
        assert len(statements) == 1
        assert [body for (body,) in journal.file.execute("SELECT body FROM entries ORDER BY id")] == bodies


def test_replaying_the_journal_adds_nothing(story, path):
    reader = write(path, [story.creation(), story.observation(facts.Logged('"t"', "hello"), 1)])
    entries = reader.file.execute("SELECT * FROM entries").fetchall()
    drain_once(reader)
    # As after a crash between the database's commit and the journal's.
    with reader.file:
        reader.file.executemany("INSERT INTO entries VALUES (?, ?, ?)", entries)
    assert drain_once(reader).entries == 2
    assert (Task.objects.count(), TaskEvent.objects.count(), drain_once(reader).entries) == (1, 2, 0)


def test_a_new_journal_file_is_not_mistaken_for_the_old(story, path):
    drain_once(write(path, [story.creation("a")]))
    drain_once(write(path.with_name("new.sqlite3"), [story.creation("b")]))
    assert Task.objects.count() == 2


def test_a_bad_entry_is_kept_aside_and_blocks_no_other(story, path):
    reader = write(path, [story.creation(name) for name in "abc"])
    with reader.file:
        reader.file.execute("UPDATE entries SET body = x'7b' WHERE id = 2")
    drain_once(reader)
    assert sorted(Task.objects.values_list("task_id", flat=True)) == ["a", "c"]
    assert reader.file.execute("SELECT body FROM rejected").fetchall() == [(b"{",)]


def test_a_retry_is_recorded_though_a_restored_journal_is_older_than_its_database(story, path):
    reader = write(path, [story.creation("retried")])
    reader.set_aside(*reader.oldest().entries, "An error")
    JournalCursor.objects.create(journal=reader.oldest().entries[0].run, position=10)
    drain_once(reader)
    assert (Task.objects.count(), reader.retry_set_aside()) == (0, 1)
    drain_once(reader)
    assert Task.objects.get().task_id == "retried"


def test_an_entry_that_was_kept_aside_can_be_read_and_tried_again(start_tasklens, scripted):
    lens, server = start_tasklens(), scripted()
    name = lens.add_server(server.url)
    lens.agent(name, OLD)
    fact = facts.Created('"early"', "birth", facts.Call(), facts.Snapshot("working"))
    # As after restoring a backup from before its agent was added.
    entry = encode(Observation(1, fact, now := timezone.now(), now, Caller(2, OLD)))
    with contextlib.closing(sqlite3.connect(lens.data / "journal.sqlite3", timeout=20)) as file, file:
        file.execute("INSERT INTO entries (run, body) VALUES ('old', ?)", [entry])
    lens.task(name, lens.agent(name, OLD).start("unhindered"))
    eventually(lambda: lens.get("/system")["set_aside"] == 1)
    listed = json.loads(lens.run("journal", "list").stdout)
    assert listed["entry"] == entry.decode() and "foreign key" in listed["error"].lower()
    assert len(lens.get("/audit", action="history.gap")["items"]) == 1
    lens.post("/agents", name="second")
    lens.run("journal", "retry")
    lens.task(name, "early", agent="second")


@pytest.mark.parametrize("trouble", [OperationalError, InternalError, ProgrammingError])
def test_entries_wait_while_the_database_is_away_read_only_or_of_another_release(story, path, monkeypatch, trouble):
    def away(*_, **__):
        raise trouble

    reader = write(path, [story.creation()])
    with monkeypatch.context() as patch, pytest.raises(trouble):
        patch.setattr(recorder, "record", away)
        drain_once(reader)
    drain_once(reader)
    assert Task.objects.count() == 1


def test_an_unwritable_journal_holds_nobody_up_and_records_its_gap(story, tmp_path, monkeypatch):
    path = tmp_path / "missing" / "journal.sqlite3"
    monkeypatch.setattr(limits, "JOURNAL_BUFFER", int(2.5 * len(encode(story.creation("a")))))
    observations = [story.creation(name) for name in "abcde"]

    async def append():
        (writer := journal_writer.JournalWriter(lambda: Journal(path))).append(observations)
        await writer.flush()
        assert "unable to open" in writer.problem
        path.parent.mkdir()
        await asyncio.to_thread(eventually, lambda: not writer.problem)
        assert await writer.close() == []

    asyncio.run(append())
    drain_once(Journal(path))
    assert sorted(Task.objects.values_list("task_id", flat=True)) == ["a", "b"]
    assert AuditEntry.objects.get(action="history.gap").detail.startswith("3 observations")
