"""The pure layer: framing, reading, redacting and building messages."""

import itertools
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks_bridge import limits, schemas
from tasks_bridge.client.http import masked_url
from tasks_bridge.gateway.memory import Recent
from tasks_bridge.observations import Observation, decode, encode
from tasks_bridge.protocol import descriptions, jsontext, requests
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.failures import failure_in
from tasks_bridge.protocol.framing import SseFramer
from tasks_bridge.protocol.keeping import keep
from tasks_bridge.protocol.privacy import Privacy
from tasks_bridge.protocol.redaction import is_secret_name, redact_text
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
    text = keep(value, 300)
    jsontext.parse(text.encode().decode())
    assert "\0" not in text
    assert len(text) < 3000


def test_size_and_depth_limits_mark_what_they_cut():
    at_limit = {"text": "x" * (limits.STORED_PAYLOAD - 100), "after": 1}
    assert json.loads(keep(at_limit)) == at_limit
    past = json.loads(keep({"text": "x" * limits.STORED_PAYLOAD, "after": 1}))
    assert (past["text"].endswith("more characters]"), past["after"]) == (True, 1)
    assert "cut by" not in keep(json.loads("[" * limits.STORED_DEPTH + "]" * limits.STORED_DEPTH))
    assert "nested more than" in keep(json.loads("[" * (limits.STORED_DEPTH + 1) + "]" * (limits.STORED_DEPTH + 1)))
    assert jsontext.parse_messages(b"[" * 1_000_000) is None


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASSWORD",
        "api_key",
        "apiKey",
        "APIKey",
        "X-Api-Key",
        "Authorization",
        "client_secret",
        "accessToken",
        "token",
        "privateKey",
        "Cookie",
        "password2",
        "admin_token",
        "developerToken",
        "access_tokens",
        "db_pass",
        "secret_key_base",
    ],
)
def test_secret_names(name):
    assert json.loads(keep({"a": [{name: {"deep": "hunter2"}}]})) == {"a": [{name: "[redacted]"}]}


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens",
        "maxTokens",
        "token_count",
        "progressToken",
        "nextPageToken",
        "key",
        "sort_key",
        "author",
        "secretary",
        "tokenizer",
        "compass",
    ],
)
def test_harmless_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("use sk-" + "a1" * 15 + " now", "use [redacted] now"),
        ("ghp_" + "A" * 36, "[redacted]"),
        ("id AKIA" + "Z" * 16, "id [redacted]"),
        ("eyJ" + "a" * 12 + "." + "b" * 12 + ".c", "[redacted]"),
        ("Authorization: Bearer abc", "Authorization: [redacted]"),
        ("sent Bearer abcdef1234567890", "sent Bearer [redacted]"),
        ("postgres://me:hunter2@db/x", "postgres://me:[redacted]@db/x"),
        ("url=https://h/?a=1&api_key=hunter2&b=2", "url=https://h/?a=1&api_key=[redacted]&b=2"),
        ('{"password": "a \\" b", "max_tokens": 5}', '{"password": "[redacted]", "max_tokens": 5}'),
        ("{'secret': 'hunter2'}", "{'secret': [redacted]}"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nMII", "a [redacted]"),
        (
            "password: hunter2\nX-Api-Key: abc\npassword = 'a b' --token t1 --name n",
            "password: [redacted]\nX-Api-Key: [redacted]\npassword = [redacted] --token [redacted] --name n",
        ),
        ("Server=x;Pwd=S;", "Server=x;Pwd=[redacted];"),
        ("Cookie: a=S; b=S\nAuthorization: Token S", "Cookie: [redacted]\nAuthorization: [redacted]"),
        ("password:S API_KEY   = S", "password:[redacted] API_KEY   = [redacted]"),
        ("the bearer instrument-holder's task-0123456789abcdef0123", None),
        ("Invalid token: expired at http://host:80/x", None),
    ],
)
def test_secrets_in_text(text, expected):
    assert redact_text(text) == (expected or text)


def test_ids_keys_and_schemas_stay_usable():
    token_like = "sk-" + "a" * 30
    form = {"params": {"requestedSchema": {"properties": {"password": {"type": "string"}}, "required": ["password"]}}}
    message = {"taskId": token_like, "nextCursor": token_like, "inputRequests": {"api_key": form, token_like: form}}
    assert json.loads(keep(message)) == message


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


def test_secrets_in_name_value_pairs_and_command_lines():
    given = {
        "env": [
            {"name": "API_KEY", "value": "x"},
            {"name": "HOME", "value": "/h"},
            {"Name": "DB_PASSWORD", "Value": "x"},
        ],
        "argv": ["--password", "x", "--name", "y"],
    }
    expected = json.dumps(given).replace('"x"', '"[redacted]"')
    assert json.loads(keep(given)) == json.loads(expected)
    assert json.loads(keep({"text": json.dumps(given)})) == {"text": expected}


def test_a_servers_own_names_apply_wherever_the_usual_ones_do():
    given = {"text": '{"ssn": ["x"]}', "line": "SSN=x", "pair": {"name": "ssn", "value": "x"}, "n": 123456789}
    stored = Privacy(secret_names=["ssn"], secret_patterns=[r"\Q123456789"]).payload(json.dumps(given))
    hidden = "[redacted]"
    assert json.loads(stored) == {
        "text": f'{{"ssn": "{hidden}"}}',
        "line": f"SSN={hidden}",
        "pair": {"name": "ssn", "value": hidden},
        "n": hidden,
    }


def test_a_url_is_shown_without_what_may_be_a_key():
    assert masked_url("https://h:8/mcp/s/Zm9vYmFyMTIzNDU2Nzg5/mcp?any=S") == "https://h:8/mcp/s/…/mcp?any=…"


@pytest.mark.parametrize(
    "piece", ["key=v|", "token: a ", 'password=\\"', "eyJaaaaaaaaa", "://a:", "Bearer a", "--key ", "secret='"]
)
def test_redaction_finishes_on_the_largest_payload_of_repeats(piece):
    # Quadratic time would take hours here, and so fail on the suite's timeout.
    assert redact_text(piece * (limits.STORED_PAYLOAD // len(piece)) + " password=x").endswith("[redacted]")


def test_the_gateways_memory_is_bounded_in_bytes():
    recent = Recent()
    for number in range(100):
        recent.remember(number, "request", limits.MIB)
    assert list(recent) == list(range(68, 100))
