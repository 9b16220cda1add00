"""An installation that is filled to its limits does no more work than it must."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.accounts.actors import COMMAND_LINE
from dashboard.resources.serializers import task_page
from tasks_bridge import limits
from tasks_bridge.actions.rules import add_rule
from tasks_bridge.gateway.block_usage import usage_by_block
from tasks_bridge.models import Block, Heartbeat, Rule
from tasks_bridge.models.allowed_servers import ALL_SERVERS
from tasks_bridge.rules import enforcing
from tasks_bridge.search.finding import finder
from tasks_bridge.search.paging import Sort
from tests.support.story import Story


def queries_of_a_round():
    now = timezone.now()
    for role in ("poller", "beat"):
        Heartbeat.objects.create(role=role, node="here", at=now, current_at=now)
    Rule.objects.update(due_at=now)
    with CaptureQueriesContext(connection) as queries:
        enforcing.run_due()
    return len(queries)


def test_rules_cost_nothing_while_there_is_nothing_to_judge(story):
    story.run("long ago", 1)
    without_rules = queries_of_a_round()
    for number in range(10):
        add_rule(COMMAND_LINE, f"rule {number}", f"age:>{number + 1}d", ["notify", "cancel"][number % 2])
    assert queries_of_a_round() <= without_rules + 1


@pytest.mark.parametrize("unused", [0, 50])
def test_only_the_limits_that_are_in_use_are_counted(story, unused, django_assert_max_num_queries):
    other, a_while_ago = Story("ledger", "other"), {"created_at": story.start}
    story.create("live", tool="Export")
    story.call("just ended", 0.1, at=3590, tool="search")
    blocks = Block.objects.bulk_create(
        [
            Block(tool="export", max_live=5, **a_while_ago),
            Block(agent=story.agent, server="billing", per_minute=5, **a_while_ago),
            Block(agent=other.agent, max_live=5, per_minute=5, **a_while_ago),
            *(Block(tool=f"tool {n}", max_live=5, per_minute=5, **a_while_ago) for n in range(unused)),
        ]
    )
    with django_assert_max_num_queries(4):
        usage = usage_by_block(blocks)
    counts = [(len(usage[block.pk].live), usage[block.pk].in_last_minute) for block in blocks]
    assert counts == [(1, 0), (0, 1), (0, 0), *[(0, 0)] * unused]


@pytest.mark.parametrize("sort", Sort)
def test_a_page_of_large_tasks_ends_early_and_the_next_goes_on(story, sort, monkeypatch):
    arguments = {"text": "x" * 1000}
    monkeypatch.setattr(limits, "LISTED_ARGUMENTS", 2 * len(json.dumps(arguments)))
    for number in range(7):
        story.run(f"t{number}", number + 1, at=number, arguments=arguments)
    pages, cursor = [], ""
    while cursor is not None:
        page = task_page(ALL_SERVERS, finder(ALL_SERVERS, "", sort, cursor, 50))
        pages.append([item["id"] for item in page["items"]])
        cursor = page["next_cursor"]
    assert [*map(len, pages)] == [2, 2, 2, 1]
    assert [pk for page in pages for pk in page] == finder(ALL_SERVERS, "", sort, "", 50).page().ids
