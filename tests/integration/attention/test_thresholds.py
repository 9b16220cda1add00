"""Each reason for attention, just before and just after its default threshold."""

import msgspec
import pytest

from tasks_bridge import recorder, schedule
from tasks_bridge.attention import explanations
from tasks_bridge.capture.observations import Listening
from tasks_bridge.models import Outage, Source, Task, Tool
from tasks_bridge.protocol import facts
from tests.support.agent import OLD
from tests.support.simulation import simulate
from tests.support.story import RESULT

DOWN = facts.Failure(facts.Trouble.DOWN, "Can't connect")


def reasons_after_agents_poll(story, at, **snapshot):
    recorder.record([story.sighting(at, **snapshot)])
    return story.task().attention_reasons


def sentence(story, at):
    (only,) = explanations.attention_sentences(story.task().evidence, "working")
    return only.at(story.at(at))


def test_silent(story):
    for number in range(5):
        story.run(f"earlier{number}", 40)
    story.create()
    reasons_after_agents_poll(story, 0, message="step 1")
    assert reasons_after_agents_poll(story, 299, message="step 1") == []
    assert reasons_after_agents_poll(story, 300, message="step 1") == ["silent"]
    assert sentence(story, 840) == "No change for 14 min; this tool usually takes 40 s."


def test_not_silent_within_the_tools_usual_duration(story):
    for number in range(5):
        story.run(f"earlier{number}", 1000)
    story.create()
    assert reasons_after_agents_poll(story, 1499) == []
    assert reasons_after_agents_poll(story, 1501) == ["silent"]
    assert "The server has shown no progress for it" in sentence(story, 1501)


def test_slow_needs_twenty_successful_runs(story):
    for number in range(19):
        story.run(f"earlier{number}", 10)
    story.run("failed", 1, status="failed")
    story.create()
    assert reasons_after_agents_poll(story, 31, message="a") == []
    story.run("twentieth", 10)
    assert reasons_after_agents_poll(story, 32, message="b") == ["slow"]
    assert sentence(story, 32) == "Running for 32 s; 95% of this tool's last 20 runs took 10 s or less."
    story.create()
    assert reasons_after_agents_poll(story, 29) == []


def test_abandoned_after_two_minutes_or_ten_hints(story):
    story.create()
    story.create("patient", poll_hint=20)
    assert story.poll(119).attention_reasons == []
    assert story.poll(120).attention_reasons == ["abandoned"]
    assert story.poll(199, "patient").attention_reasons == []
    assert story.poll(200, "patient").attention_reasons == ["abandoned"]


def test_a_task_whose_agent_we_cannot_see_is_never_abandoned(story):
    listed = facts.Seen('"t"', facts.Snapshot("working"), facts.Route.LISTED)
    recorder.record([story.observation(listed, 0, caller=None)])
    assert story.poll(250).attention_reasons == []


def test_waiting_counts_from_the_latest_question(story):
    story.create()
    first, second = ({"status": "input_required", "input_requests": f'{{"{key}":{{}}}}'} for key in "ab")
    reasons_after_agents_poll(story, 100, **first)
    assert reasons_after_agents_poll(story, 399, **first) == []
    assert reasons_after_agents_poll(story, 400, **first) == ["waiting"]
    assert reasons_after_agents_poll(story, 401, **second) == []


def test_unreachable_after_three_failed_polls_and_nothing_else_is_assumed(story):
    story.create()
    assert [story.poll(at, failure=DOWN).attention_reasons for at in (1, 2, 1000)] == [[], [], ["unreachable"]]
    assert reasons_after_agents_poll(story, 1001, message="back") == []


def test_cancel_ignored_after_thirty_seconds(story):
    story.create()
    recorder.record([story.observation(facts.CancelReplied('"t"'), 10)])
    assert (story.poll(39).cancel, story.poll(40).attention_reasons) == ("acknowledged", ["cancel_ignored"])


def test_a_tools_thresholds_override_its_servers(story):
    story.server.thresholds, story.server.tool_thresholds = {"silent_after": 10}, {"backup": {"silent_after": 50}}
    story.server.save()
    story.create("other"), story.create(tool="backup")
    assert story.poll(11, "other").attention_reasons == ["silent"]
    assert [story.poll(at).attention_reasons for at in (49, 50)] == [[], ["silent"]]


def test_time_that_we_did_not_watch_does_not_count(story):
    story.create()
    for start, end in ((50, 1000), (500, 1050)):
        Outage.objects.create(started_at=story.at(start), ended_at=story.at(end))
    assert [story.poll(at).attention_reasons for at in (1119, 1120)] == [[], ["abandoned"]]


def test_a_snooze_ends_by_itself(story):
    task = story.create()
    task.snoozed_until = story.at(200)
    task.save()
    assert [story.poll(at).attention_reasons for at in (199, 200)] == [[], ["abandoned"]]


def test_the_poll_schedule():
    assert [schedule.after_read(hint, None, 0) for hint in (None, 0, 0.1, 5, 90)] == [2, 0.5, 0.5, 5, 90]
    assert [schedule.after_read(1, ttl, 3600) for ttl in (None, 0.06, 60, 3)] == [30, 30, 20, 1]
    assert [schedule.after_failure(failures, None) for failures in (1, 2, 3, 1000)] == [1, 2, 4, 30]
    assert schedule.after_failure(1, None, retry_after=120) == 120


def test_waiting_for_a_person_makes_a_task_neither_silent_nor_slow(story):
    for number in range(20):
        story.run(f"earlier{number}", 10)
    story.create()
    recorder.record([story.observation(facts.InputAsked('"t"', "1", '{"1":{}}'), 2)])
    assert reasons_after_agents_poll(story, 400) == ["waiting"]
    recorder.record([story.observation(facts.InputAnswered("", "1"), 401)])
    assert [reasons_after_agents_poll(story, at) for at in (402, 430)] == [[], ["slow"]]


def test_an_agent_that_lists_its_tasks_has_not_abandoned_them(story):
    story.create()
    assert reasons_after_agents_poll(story, 200, route=facts.Route.LISTED) == []


def test_slow_needs_thirty_seconds_and_more_than_the_longest_recent_success(story):
    for number in range(40):
        story.run(f"quick{number}", 0.2)
    story.create()
    assert [reasons_after_agents_poll(story, at) for at in (12, 29, 30)] == [[], [], ["slow"]]
    story.run("long", 40)
    assert [reasons_after_agents_poll(story, at) for at in (41, 60)] == [[], ["slow"]]


def test_a_task_that_waits_for_input_is_not_abandoned_until_well_after_the_answer(story):
    story.create()
    reasons_after_agents_poll(story, 5, status="input_required")
    assert story.poll(290, status="input_required").attention_reasons == []
    assert [story.poll(at, message=str(at)).attention_reasons for at in (295, 414, 415)] == [[], [], ["abandoned"]]


def test_an_agent_that_is_told_to_wait_or_polls_rarely_has_not_abandoned_its_task(story):
    story.create(), story.create("rare")
    refused = facts.ReadFailed('"t"', facts.Failure(facts.Trouble.BUSY, "HTTP 503", retry_after=100))
    recorder.record([story.observation(refused, 10), story.sighting(90, "rare")])
    assert [story.poll(at).attention_reasons for at in (229, 230)] == [[], ["abandoned"]]
    assert [story.poll(at, "rare", message=str(at)).attention_reasons for at in (359, 360)] == [[], ["abandoned"]]


def test_an_agent_that_listens_is_there_until_it_stops(story):
    story.caller = msgspec.structs.replace(story.caller, session="s", protocol=OLD)
    story.create()
    recorder.record([story.observation(Listening(("other", "s")), 150, caller=None)])
    assert story.poll(160).attention_reasons == []
    recorder.record([story.observation(Listening(("s",), still=False), 170, caller=None)])
    assert [story.poll(at).attention_reasons for at in (289, 290)] == [[], ["abandoned"]]


def test_on_stdio_an_agent_listens_if_its_server_is_one_that_announces_changes(story):
    story.caller = msgspec.structs.replace(story.caller, is_wrapped=True, protocol=OLD)
    assert (story.create().source, story.poll(130).attention_reasons) == (Source.STDIO, ["abandoned"])
    assert reasons_after_agents_poll(story, 140, route=facts.Route.PUSHED) == []


def test_progress_that_starts_again_is_a_change(story):
    story.create()
    recorder.record(
        [story.observation(facts.Progressed('"t"', "", done, 100), at) for at, done in ((5, 100), (200, 1))]
    )
    assert (reasons_after_agents_poll(story, 400), story.task().progress) == ([], 1)
    recorder.record([story.observation(facts.Progressed('"t"', "", 0, 100), 199)])
    assert story.task().progress == 1


@pytest.mark.parametrize("sleeper", ["tasklens", "server"])
def test_a_sleep_of_a_machine_neither_flags_a_run_nor_enters_its_tools_usual_duration(story, sleeper):
    story.run("before", 10), story.create()
    if sleeper == "tasklens":
        Outage.objects.create(started_at=story.at(5), ended_at=story.at(3000))
    else:
        story.poll(5, failure=DOWN)
    assert story.poll(3000).attention_reasons == []
    assert (story.poll(3005, status="completed", result=RESULT).outcome, Tool.objects.get().durations) == (
        "succeeded",
        [10],
    )


@pytest.mark.parametrize(
    ("updated", "route", "duration", "is_upper_bound"),
    [
        (5.1, facts.Route.READ, 5.1, True),
        (4, facts.Route.READ, 4, False),
        # The server didn't move lastUpdatedAt at the end.
        (0.5, facts.Route.READ, 5.1, True),
        (5.1, facts.Route.PUSHED, 5.1, False),
    ],
)
def test_a_duration_is_exact_only_if_the_server_gives_or_announces_the_end(
    story, updated, route, duration, is_upper_bound
):
    story.create(), story.poll(2)
    times = {"created_at": story.at(0), "updated_at": story.at(updated)}
    recorder.record([story.sighting(5.1, asked=4.8, route=route, status="completed", result=RESULT, **times)])
    task = Task.objects.get()
    assert (task.duration, task.duration_is_upper_bound) == (duration, is_upper_bound)


@pytest.mark.one_store
@pytest.mark.slow
def test_in_simulation_no_healthy_task_is_abandoned_few_are_flagged_and_every_stuck_one_is():
    results = simulate(seed=1, runs=60)
    healthy, stuck = [r for r in results if not r.fault], [r for r in results if r.fault]
    assert [result for result in healthy if "abandoned" in result.reasons] == []
    assert len(stuck) > 50
    assert [result for result in stuck if result.delay is None] == []
    # With so few runs, most of these are a tool's first, when nothing is known of it.
    assert sum(bool(result.reasons) for result in healthy) / len(healthy) < 0.005
