import json

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tasks_bridge import limits, recorder
from tasks_bridge.models import Task
from tasks_bridge.models.allowed_servers import ALL_SERVERS
from tasks_bridge.protocol import facts
from tasks_bridge.search import facets, planning, syntax
from tasks_bridge.search.fields import FIELDS
from tasks_bridge.search.finding import finder, matching
from tasks_bridge.search.paging import BadCursor, Sort
from tasks_bridge.search.suggestions import suggest
from tasks_bridge.search.syntax import QueryError
from tests.support.story import RESULT, Story

with_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])


@pytest.fixture
def tasks(story):
    story.run("quick", 2, tool="Export_CSV", arguments={"city": "Zürich", "user": {"id": 42}, "tags": ["a", "b c"]})
    story.run("long", 400, at=1000, tool="export_pdf", status="failed", arguments={"user": {"id": 421}, "q": "50%_"})
    story.create("hung", 3000, tool="crawl", message="Große Datei")
    story.poll(3400, "hung", message="Große Datei")
    other = Story("Research", "scout")
    listed = facts.Seen('"abc:def"', facts.Snapshot("queued"), facts.Route.LISTED)
    recorder.record([other.observation(listed, 3590, caller=None)])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "quick long hung abc:def"),
        ("SERVER:research", "abc:def"),
        ("-agent:BOT", "abc:def"),
        ("tool:export_csv", "quick"),
        ("tool:export", ""),
        ("tool:EXPORT*", "quick long"),
        ("tool:crawl,export_pdf -outcome:failed", "hung"),
        ("status:Queued", "abc:def"),
        ("outcome:none", "hung abc:def"),
        ("is:ended", "quick long"),
        ("attention:silent", "hung"),
        ("-attention:any is:live", "abc:def"),
        ("source:list", "abc:def"),
        ("ZÜRICH", "quick"),
        ("GROSSE", "hung"),
        ('"große datei"', "hung"),
        ("“große datei”", "hung"),
        ('"abc:def"', "abc:def"),
        ("-export", "hung abc:def"),
        ("%_", "long"),
        ("args.user.id:42", "quick"),
        ("-args.user.id:42", "long hung abc:def"),
        ('args.Tags:"B C"', "quick"),
        ("args.user.id:*", "quick long"),
        ("args.id:42", ""),
        ("age:<1m", "abc:def"),
        ("age:5m..45m", "long hung"),
        ("duration:>5m", "long hung"),
        ("-duration:>5m", "quick abc:def"),
        ("duration:<2500ms", "quick"),
        ("ended:<40m", "long"),
        ("-ended:<40m", "quick hung abc:def"),
        ("created:2000-01-01..2100-01-01", "quick long hung abc:def"),
        ("created:<=2000-01-01T10:00+02:00", ""),
    ],
)
def test_what_a_query_matches(tasks, query, expected):
    assert list(matching(ALL_SERVERS, query).order_by("pk").values_list("task_id", flat=True)) == expected.split()
    assert facets.facet_counts(ALL_SERVERS, query)["total"].total == len(expected.split())


@pytest.mark.parametrize(
    ("query", "wrong", "words"),
    [
        ("a stauts:working", "stauts:working", "Did you mean status:?"),
        ("status:wroking", "status:wroking", "Did you mean working?"),
        ("outcome:sucess", "outcome:sucess", "succeeded"),
        ("-server:biling", "-server:biling", "Did you mean billing?"),
        ("-tool:exprot_pdf", "-tool:exprot_pdf", "export_pdf"),
        ("tool: crawl", "tool:", "needs a value"),
        ("tool:a,", "tool:a,", "needs a value"),
        ('x "open', '"open', "never closed"),
        ('""', '""', "nothing between"),
        ("a - b", "-", "minus"),
        ("a OR b", "OR", "commas"),
        ("age:5m", "age:5m", "more or less"),
        ("age:>5", "age:>5", "a unit"),
        ("age:5m..1m", "age:5m..1m", "ends before"),
        ("created:01/02/2027", "created:01/02/2027", "2027-01-31"),
        ("args:x", "args:x", "Name the argument"),
        ("x" * (limits.QUERY_LENGTH + 1), "x", "1,000 characters"),
    ],
)
def test_a_mistake_is_pointed_at(tasks, query, wrong, words):
    with pytest.raises(QueryError) as raised:
        matching(ALL_SERVERS, query)
    assert query[raised.value.start : raised.value.end] == wrong
    assert words in raised.value.message


def test_a_date_stands_for_the_whole_day(tasks):
    day = f"{Task.objects.get(task_id='hung').created_at:%Y-%m-%d}"
    assert [matching(ALL_SERVERS, f"hung created:{sign}{day}").count() for sign in ("", "<=", ">=", "<", ">")] == [
        1,
        1,
        1,
        0,
        0,
    ]


@with_fixture
@given(
    st.lists(
        st.sampled_from(
            [
                *(f"{name}:" for name in FIELDS),
                "args.a:",
                *'-",.*<> \\\0',
                "5m",
                "2027-01-01",
                "9" * 30,
                "live",
                "crawl",
            ]
        )
    ).map("".join)
)
def test_any_query_is_refused_or_narrows_the_match(tasks, query):
    try:
        found = set(matching(ALL_SERVERS, f"is:live {query}"))
    except QueryError as error:
        assert 0 <= error.start <= error.end <= len(query) + len("is:live ")
    else:
        assert found <= set(matching(ALL_SERVERS, "is:live"))


def test_a_search_finds_the_same_tasks_however_common_its_text_is(story, monkeypatch):
    monkeypatch.setattr(planning, "MOST_SELECTIVE_MATCHES", 3)
    planning._probe.cache_clear()
    everyone = range(360)
    holding = {
        "always": everyone,
        "often": everyone[::5],
        "seldom": everyone[::40],
        "once": [7],
        "lately": everyone[340:],
        "formerly": everyone[20:60],
        "zq": everyone[3::50],
    }
    observations = []
    for number in everyone:
        words = " ".join(word for word, numbers in holding.items() if number in numbers)
        observations.append(story.creation(str(number), number, f"tool_{number % 2}", {"text": words}))
        # Every seventh stays live, and so is in no index.
        if number % 7:
            lasts = 900 if number in holding["seldom"] else 1
            observations.append(story.sighting(number + lasts, str(number), status="completed", result=RESULT))
    recorder.record(observations)
    expected = {word: [*numbers] for word, numbers in holding.items()}
    expected |= {f"tool:tool_1 {word}": [n for n in numbers if n % 2] for word, numbers in holding.items()}
    expected["often seldom"], expected["duration:800s..1000s is:ended"] = (
        [*holding["seldom"]],
        [number for number in holding["seldom"] if number % 7],
    )
    for query, numbers in expected.items():
        ids = finder(ALL_SERVERS, query, Sort.OLDEST, "", len(everyone)).page().ids
        found = Task.objects.in_bulk(ids)
        assert [int(found[pk].task_id) for pk in ids] == numbers, query
        assert facets.facet_counts(ALL_SERVERS, query)["total"].total == len(numbers), query


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=30))
def test_any_value_can_be_quoted(value):
    (term,) = syntax.parse(f"tool:{syntax.quote(value)}")
    assert term.values == (value,)


@pytest.mark.parametrize("sort", Sort)
@pytest.mark.parametrize("nearby", [2, 6])
def test_paging_gives_each_task_once_in_order(story, sort, nearby, monkeypatch):
    monkeypatch.setattr("tasks_bridge.search.paging.NEARBY", nearby)
    for number in range(9):
        story.run(f"ended{number}", number // 2 * 900, at=number % 3)
        story.create(f"live{number}", number // 2 * 700)
        finished = facts.Seen(f'"found{number}"', facts.Snapshot("cancelled"), facts.Route.LISTED)
        recorder.record([story.observation(finished, 5, caller=None)])
    seen, cursor = [], ""
    while cursor is not None:
        ids, cursor = finder(ALL_SERVERS, "", sort, cursor, 4).page()
        seen += ids
    tasks, now = Task.objects.in_bulk(), timezone.now()
    key = {
        Sort.NEWEST: lambda t: -t.created_at.timestamp(),
        Sort.OLDEST: lambda t: t.created_at,
        Sort.CHANGED: lambda t: -t.changed_at.timestamp(),
        Sort.LONGEST: lambda t: (
            (t.created_at - now).total_seconds() if t.is_live else 1 if t.duration is None else -t.duration
        ),
    }[sort]
    assert sorted(seen) == sorted(tasks)
    assert [key(tasks[pk]) for pk in seen] == sorted(map(key, tasks.values()))
    with pytest.raises(BadCursor):
        finder(ALL_SERVERS, "", sort, "bm9uc2Vuc2U=", 4)


@pytest.mark.parametrize(
    "query", ["", "server:billing outcome:failed", "export tool:export_pdf", "attention:any", "-tool:crawl"]
)
def test_each_facet_count_is_what_choosing_it_shows(tasks, query):
    counts = {
        (field, value): count
        for field, found in facets.facet_counts(ALL_SERVERS, query).items()
        for value, count in found.by_value.items()
        if field != "total"
    }
    assert counts
    assert counts == {choice: matching(ALL_SERVERS, facets.choosing(query, *choice)).count() for choice in counts}


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("x -serv", ["x -server:"]),
        ("server:RES", ["server:Research "]),
        ("tool:crawl,export_p", ["tool:crawl,export_pdf "]),
        ("args.us", ["args.user.id:"]),
        ('args.tags:"b', ['args.tags:"b c" ']),
    ],
)
def test_suggestions(tasks, typed, completed):
    assert [suggestion.completed for suggestion in suggest(ALL_SERVERS, typed)] == completed


@with_fixture
@given(st.text('aAß \t\n"%_😀-', min_size=1, max_size=12), st.integers(0, 11), st.integers(1, 12))
def test_the_index_never_hides_an_ended_task(story, value, start, length):
    task = story.run(f"t{Task.objects.count()}", 1, arguments={"v": value})
    for query in (
        f"args.v:{syntax.quote(value)}",
        json.dumps(value[start : start + length] or value, ensure_ascii=False)
        .replace("\\n", "\n")
        .replace("\\t", "\t"),
    ):
        assert task in matching(ALL_SERVERS, query)
