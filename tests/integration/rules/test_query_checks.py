import pytest

from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge.actions import rules
from tasks_bridge.actions.authorisation import Actor
from tasks_bridge.actions.bulk import draft_bulk_cancel
from tasks_bridge.models import Receiver
from tasks_bridge.search.syntax import QueryError


@pytest.fixture(autouse=True)
def receiver(db):
    return Receiver.objects.create(name="on-call", topics=["rule"])


def live(query, action="cancel"):
    return rules.add_rule(COMMAND_LINE, "tidy up", query, action, "live")


@pytest.mark.parametrize(
    "terms",
    [
        *("outcome:failed,lost", "is:ended", "-is:live", "status:completed", "ended:<1h", "attention:unreachable"),
        *("is:ended,snoozed", "-is:live,stuck", "-is:notable", "cancel:confirmed", "error:new", "duration:<1s"),
        *("-status:working,input_required", "-status:working -status:input_required", "-duration:>=0s"),
        *("status:working,failed -status:working", "attention:slow,unreachable -attention:slow"),
    ],
)
def test_a_cancel_rule_that_could_never_act_is_refused(story, terms):
    with pytest.raises(QueryError, match="could never cancel") as raised:
        live(query := f"age:>1s {terms}")
    assert query[raised.value.start : raised.value.end] == query.split()[-1]
    assert rules.add_rule(COMMAND_LINE, "Tell me", query, "notify").pk


@pytest.mark.parametrize(
    "query",
    [
        *("duration:<0s", "age:<0s", "-age:>=0s", "created:<0s", "changed:<0s", "ended:<0s", "age:>1h created:<5m"),
        *("-kind:task,call", "-is:live,ended", "-outcome:any,none", "changed:>1h changed:<5m"),
    ],
)
def test_a_rule_that_no_task_could_match_is_refused(story, query):
    for does in ("cancel", "notify"):
        with pytest.raises(QueryError, match="could never match anything"):
            live(query, does)


@pytest.mark.parametrize(
    "query",
    [
        *("-status:working", "status:queued -status:working,input_required", "is:live,ended", "-ended:>=0s"),
        *("age:>1h changed:<5m", "created:<2020-01-01 age:>1h", "duration:<0s,>1m", "-cancel:any"),
        pytest.param(" ".join(["age:>1s"] * 124), id="as long as a query can be"),
    ],
)
def test_a_cancel_rule_that_could_act_is_accepted(story, query):
    assert live(query).pk


@pytest.mark.parametrize("status", ["queued", "queued " * 200], ids=["short", "long"])
def test_a_servers_own_status_leaves_a_cancel_rule_something_to_take(story, status):
    story.create(status=status)
    assert live("-status:working,input_required").pk


@pytest.mark.parametrize("query", ["is:live outcome:succeeded", "kind:task kind:call", "tool:export -tool:export"])
def test_a_rule_or_bulk_cancel_that_contradicts_itself_is_refused(story, query):
    story.create()
    for attempt in (live, lambda q: live(q, "notify"), lambda q: draft_bulk_cancel(Actor("olga", "operator"), q)):
        with pytest.raises(QueryError, match="can't all be true"):
            attempt(query)
