"""The quick way to read rows gives what the ORM gives."""

from datetime import UTC, datetime

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tasks_bridge.models import Task
from tasks_bridge.protocol.jsontext import storable
from tasks_bridge.storage.rows import load_by_id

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
