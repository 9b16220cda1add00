"""The quick ways to read and write rows do what the ORM does."""

from datetime import UTC, datetime

from django.db import connection
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tasks_bridge.models import JournalCursor, Task
from tasks_bridge.protocol.jsontext import storable
from tasks_bridge.storage.rows import execute_each, load_by_id

_texts = (st.text() | st.sampled_from(["null", "1", "true", '{"a": 1}', "\\u0041", "\x7f\u2028"])).map(storable)
_columns = {
    "status_message": _texts,
    "id_key": st.integers(-(2**63), 2**63 - 1),
    "progress": st.none() | st.floats(allow_nan=False, allow_infinity=False),
    "cancel_may_work": st.booleans(),
    "evidence": st.none() | st.dictionaries(_texts, _texts | st.integers() | st.floats(0, 1e9), max_size=3),
    "ended_at": st.none() | st.datetimes(datetime(2000, 1, 1, tzinfo=UTC).replace(tzinfo=None), timezones=st.just(UTC)),
}


def typed(task):
    return {name: (value, type(value)) for name, value in vars(task).items() if name != "_state"}


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.fixed_dictionaries(_columns))
def test_a_loaded_row_is_the_orms(story, values):
    pk = (Task.objects.first() or story.create()).pk
    Task.objects.update(**values)
    assert [typed(task) for task in load_by_id(Task, [pk])] == [typed(Task.objects.get())]


def test_postgres_gets_many_statements_as_one_query(db):
    calls = []

    def note(execute, sql, parameters, many, context):
        calls.append(many)
        return execute(sql, parameters, many, context)

    names = ["50%", "it's; --", "%s"]
    with connection.execute_wrapper(note):
        execute_each("INSERT INTO tasks_bridge_journalcursor VALUES (%s, %s, '{}')", [(name, 1) for name in names])
    assert sorted(JournalCursor.objects.values_list("pk", flat=True)) == sorted(names)
    assert calls == [connection.vendor == "sqlite"]
