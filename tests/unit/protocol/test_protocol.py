"""The pure layer: framing, reading, redacting and building messages."""

import itertools
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks_bridge import limits
from tasks_bridge.capture.observations import Observation, decode, encode
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.network.http import masked_url
from tasks_bridge.protocol import descriptions, jsontext, requests, schemas
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.failures import failure_in
from tasks_bridge.protocol.framing import SseFramer
from tasks_bridge.protocol.sanitising import sanitise
from tests.support.messages import METHODS, json_values, replies

pytestmark = pytest.mark.one_store

MOMENT = datetime(2027, 1, 1, tzinfo=UTC)


def frames_of(stream, cuts=(), limit=1000):
    framer, edges = SseFramer(limit), [0, *sorted(cut % (len(stream) + 1) for cut in cuts), len(stream)]
    frames = [frame for start, end in itertools.pairwise(edges) for frame in framer.feed(stream[start:end])]
    return frames + framer.finish()


@given(
    st.lists(
        st.lists(
            st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1, max_size=20),
            min_size=1,
            max_size=3,
        ),
        max_size=5,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.integers(0, 500)),
)
def test_events_are_the_same_under_any_chunking_and_line_ending(events, end, mark, cuts):
    stream = mark + "".join("".join(f"data: {line}{end}" for line in lines) + f": note{end}{end}" for lines in events)
    assert [frame.data.decode() for frame in frames_of(stream.encode(), cuts)] == ["\n".join(lines) for lines in events]


@given(
    st.lists(st.sampled_from([b"data:", b"id:", b"\r", b"\n", b" ", b"x", b"\xff"])).map(b"".join),
    st.lists(st.integers(0, 99)),
)
def test_any_bytes_frame_alike_under_any_chunking(stream, cuts):
    assert frames_of(stream, cuts) == frames_of(stream)


def test_an_event_past_the_limit_is_marked_and_the_next_is_whole():
    stream = b"data: " + b"x" * 94 + b"\n\ndata: " + b"x" * 95 + b"\n\ndata: next\n\n"
    assert [frame.whole for frame in frames_of(stream, limit=100)] == [True, False, True]


@given(st.sampled_from(METHODS), json_values, replies)
def test_any_reply_gives_facts_that_the_journal_can_hold(method, params, reply):
    conversation = Conversation()
    asked = {"id": 1, "method": method, "params": {"taskId": "t", **jsontext.member(params)}}
    for fact in [*conversation.from_agent(asked), *conversation.from_server(reply)]:
        observation = Observation(1, fact, MOMENT, MOMENT)
        assert decode(encode(observation)) == observation
        assert "\0" not in repr(fact).replace("\\\\", "").replace("\\x00", "\0")


@given(json_values)
def test_what_is_kept_is_json_that_any_database_stores(value):
    text = sanitise(value, 300)
    jsontext.parse(text.encode().decode())
    assert "\0" not in text
    assert len(text) < 3000


def test_size_and_depth_limits_mark_what_they_cut():
    at_limit = {"text": "x" * (limits.STORED_PAYLOAD - 100), "after": 1}
    assert json.loads(sanitise(at_limit)) == at_limit
    past = json.loads(sanitise({"text": "x" * limits.STORED_PAYLOAD, "after": 1}))
    assert (past["text"].endswith("more characters]"), past["after"]) == (True, 1)
    assert "cut by" not in sanitise(json.loads("[" * limits.STORED_DEPTH + "]" * limits.STORED_DEPTH))
    assert "nested more than" in sanitise(json.loads("[" * (limits.STORED_DEPTH + 1) + "]" * (limits.STORED_DEPTH + 1)))
    assert jsontext.parse_messages(b"[" * 1_000_000) is None


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("us-west1", "us-west1"),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_header_values_follow_the_specifications_examples(value, header):
    assert requests.header_value(value) == header


def test_capabilities_merge_key_by_key():
    theirs = {"extensions": {"ui": {"a": 1}, "tasks": {"setting": 1}}, "roots": {}}
    assert requests.merge(theirs, {"extensions": {"tasks": {}, "new": {}}}) == {
        **theirs,
        "extensions": {**theirs["extensions"], "new": {}},
    }
    assert requests.merge({"extensions": None}, {"extensions": {"tasks": {}}}) == {"extensions": {"tasks": {}}}


@pytest.mark.parametrize(
    ("capabilities", "place"),
    [
        ({"tasks": {}}, "core"),
        ({"experimental": {"tasks": {}}}, "experimental"),
        ({"extensions": {"io.modelcontextprotocol/tasks": {}}}, "extension"),
        ({"tasks": None, "experimental": [], "extensions": "none"}, ""),
    ],
)
def test_where_the_capability_is_found(capabilities, place):
    assert descriptions.task_support(capabilities).declared_in == place


@pytest.mark.parametrize(
    ("status", "error", "body", "kind"),
    [
        (200, {"code": -32602, "message": "no"}, b"", "not_found"),
        (200, {"code": -32603, "message": "Task 7 not found"}, b"", "not_found"),
        (200, {"code": -32603, "message": "token expired"}, b"", "rejected"),
        (404, {"code": -32600, "message": "Session not found"}, b"", "session_gone"),
        (400, None, b"Bad Request: No valid session ID provided", "session_gone"),
        (404, {"code": -32601, "message": "Method not found"}, b"", "unsupported"),
        (500, {"code": -32603, "message": "Task not found"}, b"", "down"),
        (200, {"code": -32603, "message": "Failed to load task: host redis not found"}, b"", "rejected"),
        (404, None, b"<html>nginx</html>", "no_endpoint"),
        (401, {"code": -32602, "message": "Task not found"}, b"", "unauthorised"),
    ],
)
def test_which_errors_mean_that_a_task_is_gone(status, error, body, kind):
    assert failure_in(status, error and {"error": error}, body, in_session=True).kind == kind


def test_a_servers_schema_cannot_make_us_fetch_or_spin(scripted):
    server = scripted()
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
    backtracking = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"pattern": "(a+)+$"}}}
    for schema in ({"$ref": server.url}, {"$defs": doubling, "$ref": "#/$defs/d0"}, backtracking, {"type": 7}):
        assert schemas.problem_with({"a": "a" * 60 + "!"}, schema) is None
    assert server.received == []


def test_a_url_is_shown_without_what_may_be_a_key():
    assert masked_url("https://h:8/mcp/s/Zm9vYmFyMTIzNDU2Nzg5/mcp?any=S") == "https://h:8/mcp/s/…/mcp?any=…"


def test_the_gateways_memory_is_bounded_in_bytes():
    recent = BoundedCache()
    for number in range(100):
        recent.remember(number, "request", limits.MIB)
    assert list(recent) == list(range(68, 100))
