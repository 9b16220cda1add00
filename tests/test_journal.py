import asyncio
import sqlite3

import pytest
from django.db import OperationalError

from tasks_bridge import limits, recorder
from tasks_bridge.gateway import journal
from tasks_bridge.gateway.drain import drain_once
from tasks_bridge.models import AuditEntry, Task, TaskEvent
from tasks_bridge.protocol import facts
from tests.support.processes import eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.sqlite3"


def write(path, observations):
    writer = journal.Journal(path)
    writer.append(observations)
    writer.close()
    return journal.connect(path, "OFF")


def test_replaying_the_journal_adds_nothing(story, path):
    reader = write(path, [story.creation(), story.observation(facts.Logged('"t"', "hello"), 1)])
    entries = reader.execute("SELECT * FROM entries").fetchall()
    drain_once(reader)
    # As after a crash between the database's commit and the journal's.
    with reader:
        reader.executemany("INSERT INTO entries VALUES (?, ?, ?)", entries)
    assert drain_once(reader).entries == 2
    assert (Task.objects.count(), TaskEvent.objects.count(), drain_once(reader).entries) == (1, 2, 0)


def test_a_new_journal_file_is_not_mistaken_for_the_old(story, path):
    drain_once(write(path, [story.creation("a")]))
    drain_once(write(path.with_name("new.sqlite3"), [story.creation("b")]))
    assert Task.objects.count() == 2


def test_a_bad_entry_is_kept_aside_and_blocks_no_other(story, path):
    reader = write(path, [story.creation(name) for name in "abc"])
    with reader:
        reader.execute("UPDATE entries SET body = x'7b' WHERE id = 2")
    drain_once(reader)
    assert sorted(Task.objects.values_list("task_id", flat=True)) == ["a", "c"]
    assert reader.execute("SELECT body FROM rejected").fetchall() == [(b"{",)]


def test_entries_wait_while_the_database_is_away(story, path, monkeypatch):
    def away(*_):
        raise OperationalError

    reader = write(path, [story.creation()])
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(recorder.recording, "record", away)
        drain_once(reader)
    drain_once(reader)
    assert Task.objects.count() == 1


def test_an_unwritable_journal_holds_nobody_up_and_records_its_gap(story, tmp_path, monkeypatch):
    path = tmp_path / "missing" / "journal.sqlite3"
    monkeypatch.setattr(limits, "JOURNAL_BUFFER", int(2.5 * len(journal.encode(story.creation("a")))))
    writer = journal.Journal(path)
    writer.append([story.creation(name) for name in "abcde"])
    asyncio.run(writer.sync())
    assert "unable to open" in writer.problem
    path.parent.mkdir()
    eventually(lambda: not writer.problem)
    writer.close()
    drain_once(sqlite3.connect(path))
    assert sorted(Task.objects.values_list("task_id", flat=True)) == ["a", "b"]
    assert AuditEntry.objects.get(action="history.gap").detail.startswith("3 observations")
