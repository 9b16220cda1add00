"""A pasted paragraph, or a long list of ids, finds the right tasks and costs little more than one word."""

import itertools
import sqlite3
import string

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tasks_bridge import limits, recorder
from tasks_bridge.models import Task
from tasks_bridge.models.allowed_servers import ALL_SERVERS
from tasks_bridge.search import facets, planning
from tasks_bridge.search.finding import finder, matching
from tasks_bridge.search.paging import Sort
from tests.support.instance import POSTGRES_URL
from tests.support.story import RESULT

WORDS = ["always", "second", "third", "qj", "fifth", "(6|6)", "語", "eighth"]
PAIRS = ["".join(pair) for pair in itertools.product(string.ascii_lowercase, repeat=2)]
NUMBERS = range(120)


def words_of(number):
    return {word for every, word in enumerate(WORDS, 1) if number % every == 0}


@pytest.fixture
def history(story, monkeypatch):
    monkeypatch.setattr(planning, "MOST_SELECTIVE_MATCHES", 3)
    planning._probe.cache_clear()
    observations = []
    for number in NUMBERS:
        given = {"words": sorted(words_of(number)), "order": f"o.{number}", "size": number}
        observations.append(story.creation(f"t{number}", number, "work", given))
        # Every eleventh stays live, and so is in no index.
        if number % 11:
            observations.append(story.sighting(number + 1, f"t{number}", status="completed", result=RESULT))
    recorder.record(observations)


def found(query):
    ids = finder(ALL_SERVERS, query, Sort.OLDEST, "", len(NUMBERS)).page().ids
    assert facets.facet_counts(ALL_SERVERS, query)["total"].total == len(ids)
    tasks = Task.objects.in_bulk(ids)
    return [int(tasks[pk].task_id[1:]) for pk in ids]


quickly = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
words = st.lists(st.sampled_from(WORDS), max_size=9)
numbers = st.lists(st.sampled_from(range(130)), min_size=1, max_size=12)


@quickly
@given(words, st.lists(st.sampled_from(WORDS[1:]), max_size=3), st.sampled_from(["", "args.words:"]))
def test_a_task_must_have_every_word_and_none_that_is_excluded(history, wanted, excluded, field):
    query = " ".join([*(field + word for word in wanted), *(f"-{field}{word}" for word in excluded)])
    assert found(query) == [n for n in NUMBERS if words_of(n) >= {*wanted} and words_of(n).isdisjoint(excluded)]


@quickly
@given(numbers, st.lists(st.sampled_from(range(13)), max_size=8))
def test_a_task_may_have_any_value_on_a_list(history, whole, prefixes):
    values = ",".join([*(f"o.{n}" for n in whole), *(f"o.{n}*" for n in prefixes)])
    expected = [n for n in NUMBERS if n in whole or str(n).startswith(tuple(map(str, prefixes)))]
    assert found(f"args.order:{values}") == expected
    assert found(f"-args.order:{values}") == [n for n in NUMBERS if n not in expected]


def test_a_list_may_mix_kinds_of_value(history):
    assert found("args.size:<2,50,7*,100..101,>118") == [0, 1, 7, 50, *range(70, 80), 100, 101, 119]
    assert found(f"id:t5,{Task.objects.get(task_id='t9').pk},t11,t500") == [5, 9, 11]


@pytest.mark.parametrize("others", ["", "always", "always words size order work o."])
def test_a_number_among_words_finds_the_task_that_has_it(history, others):
    assert found(f"{others} #{Task.objects.get(task_id='t7').pk}") == [7]
    assert 7 not in found(f"{others} -#{Task.objects.get(task_id='t7').pk}")


def filled(start, parts, separator):
    return (start + separator.join(parts))[: limits.QUERY_LENGTH].rpartition(separator)[0]


LONG_QUERIES = {
    "one word": filled("", ["ab"] * 400, " "),
    "words": filled("", PAIRS, " "),
    "characters": filled("", map(chr, range(0x4E00, 0x5000)), " "),
    "numbers": filled("", map(str, range(400)), " "),
    "exclusions": filled("", (f"-{pair}q" for pair in PAIRS), " "),
    "one term": filled("", ["args.size:5"] * 400, " "),
    "values": filled("args.size:", map(str, range(400)), ","),
    "excluded values": filled("-args.size:", map(str, range(400)), ","),
    "comparisons": filled("args.size:", (f">{n}" for n in range(400)), ","),
    "ids": filled("id:", PAIRS, ","),
    "the most values": filled("id:", map(chr, range(0x4E00, 0x5000)), ","),
    "the most ids to look up": filled("id:", (f"{pair}-{pair[0]}" for pair in PAIRS), ","),
    "excluded characters": filled("", (f"-{chr(each)}" for each in range(0x4E00, 0x5000)), " "),
    "lengths": filled("duration:", (f">{n}s" for n in range(2, 400)), ","),
    "durations": filled("", (f"duration:>{n}ms" for n in range(400)), " "),
}
MATCHED = {"one term", "values", "comparisons", "exclusions", "excluded characters", "durations"}
MATCHED = {"one term", "values", "comparisons", "exclusions", "excluded characters", "durations"}


@pytest.fixture
def usual_sqlite(db):
    """Some builds allow deeper expressions than Debian's does."""
    if connection.vendor == "sqlite":
        depth = connection.connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 1000)
    yield
    if connection.vendor == "sqlite":
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, depth)


@pytest.mark.parametrize("name", LONG_QUERIES)
def test_the_longest_query_reads_each_task_once(story, usual_sqlite, name):
    task = story.run("t", 1, arguments={"size": 5})
    planning._probe.cache_clear()
    with CaptureQueriesContext(connection) as queries:
        ids = finder(ALL_SERVERS, LONG_QUERIES[name], Sort.NEWEST, "", 50).page().ids
    assert ids == [task.pk] * (name in MATCHED)
    assert queries[-1]["sql"].count("tasks_bridge_searchentry") <= 1
    assert queries[-1]["sql"].count("tasks_bridge_watch") <= 4
    assert sum("OFFSET" in query["sql"] for query in queries) <= 12
    assert Task.objects.filter(pk__in=matching(ALL_SERVERS, LONG_QUERIES[name])).count() == len(ids)
    assert facets.facet_counts(ALL_SERVERS, LONG_QUERIES[name])["total"].total == len(ids)


if POSTGRES_URL:

    def test_postgresql_compiles_no_query(db):
        with connection.cursor() as cursor:
            cursor.execute("SHOW jit")
            assert cursor.fetchone() == ("off",)
