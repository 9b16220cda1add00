"""Secrets stay out of what is stored, and everything else stays in it."""

import json
import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks_bridge import limits
from tasks_bridge.protocol.privacy import Privacy
from tasks_bridge.protocol.redaction import USUAL, is_secret_name, patterns, redact_text
from tasks_bridge.protocol.sanitising import sanitise, sanitise_text
from tests.support import harmless, planting

pytestmark = pytest.mark.one_store
SAMPLES, TUNED = planting.cases("samples"), planting.cases("tuned")
ALL_HIDDEN = [case for listed in TUNED["hidden"].values() for case in listed]
PEM, BODY = "-----BEGIN PRIVATE KEY-----", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"


@pytest.mark.parametrize("name", SAMPLES["hidden"])
def test_each_sample_secret_is_hidden_as_a_value_and_inside_json_text(name):
    generator = random.Random(name)
    for _ in range(50):
        value = planting.planted(
            SAMPLES["hidden"][name], "$SECRET", secret := planting.letters_and_digits(generator, 17)
        )
        assert secret not in sanitise([value, json.dumps(value), json.dumps(value, indent=2)])


@pytest.mark.parametrize("name", SAMPLES["kept"])
def test_each_harmless_sample_is_unchanged(name):
    assert planting.changed([value := SAMPLES["kept"][name], json.dumps(value)]) == []


def test_ninety_nine_in_a_hundred_planted_secrets_are_hidden():
    missed = planting.missed(ALL_HIDDEN, seed=1, times=10)
    assert len(missed) < 10 * len(ALL_HIDDEN) / 100, missed


def test_few_values_that_look_like_secrets_are_changed():
    assert len(changed := planting.changed(TUNED["kept"])) <= 8, changed


def test_under_one_in_a_thousand_lines_of_installed_source_is_changed():
    found = [harmless.changes(path) for path in harmless.files("Source lines", seed=1, most=600)]
    assert 1000 * sum(len(changed) for _, changed in found) < sum(count for count, _ in found)


@given(st.sampled_from(ALL_HIDDEN), st.randoms())
def test_redacting_again_changes_nothing(case, generator):
    value = planting.planted(case, "$PASSWORD", planting.password(generator))
    stored = sanitise(planting.planted(value, "$TOKEN", planting.token(generator)))
    assert sanitise(json.loads(stored)) == stored


def test_only_the_secret_changes_in_json_text():
    text = (
        '{ "n": 12345678901234567890.123,\n "e": "\\u00e9", "password": "a\\"b", "x": 1E3 }\n{"pwd": 123456} and more'
    )
    expected = text.replace('a\\"b', "[redacted]").replace("123456}", '"[redacted]"}')
    assert json.loads(sanitise(text)) == expected


@pytest.mark.parametrize(
    "text", ["postgres://u:Zq7Hunter2xyz@db/x", '{"password": "Zq7Hunter2xyz"}', "ghp_Zq7" + "a1" * 20]
)
def test_a_secret_across_a_cut_is_hidden(text):
    for inside in range(len(text)):
        padded = " " * (limits.STORED_MESSAGE - inside) + text + " and more" * 2000
        assert "Zq" not in sanitise_text(padded) + sanitise(padded, limits.STORED_MESSAGE * 8 // 7)


def test_a_result_past_the_limit_keeps_nearly_all_of_it():
    stored = json.loads(sanitise({"text": "word " * 440_000, "isError": True}))
    assert (len(stored["text"]) > 0.99 * limits.STORED_PAYLOAD, stored["isError"]) == (True, True)


def test_an_object_under_a_secrets_name_is_walked():
    given = {"password": {"new": "a b", "min_length": 8}, "auth": {"user": "bob", "pass": "x1", "replicas": 3}}
    assert json.loads(sanitise(given)) == json.loads(
        json.dumps(given).replace("a b", "[redacted]").replace("x1", "[redacted]")
    )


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
    assert json.loads(sanitise({"a": [{name: "hunter2"}]})) == {"a": [{name: "[redacted]"}]}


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
        ("{'secret': 'hunter2'}", "{'secret': '[redacted]'}"),
        (
            f"a {PEM}\n{BODY}\n{BODY}\nAb==\n-----END PRIVATE KEY----- b",
            f"a {PEM}\n[redacted]\n-----END PRIVATE KEY----- b",
        ),
        (f"cut short: {PEM}\\n{BODY}", f"cut short: {PEM}\\n[redacted]"),
        ("postgres://u:p@ss/w#rd:1@db/x?to=a@b.c", "postgres://u:[redacted]@db/x?to=a@b.c"),
        ("postgres://u:[redacted]@left@db/x", "postgres://u:[redacted]@db/x"),
        ("user,password,note\nbob,hunter2,hi\n", "user,password,note\nbob,[redacted],hi\n"),
        (
            "password: hunter2\nX-Api-Key: abc\npassword = 'a b' --token t1 --name n",
            "password: [redacted]\nX-Api-Key: [redacted]\npassword = '[redacted]' --token [redacted] --name n",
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
    assert json.loads(sanitise(message)) == message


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
    assert json.loads(sanitise(given)) == json.loads(expected)
    assert json.loads(sanitise({"text": json.dumps(given)})) == {"text": expected}


@pytest.mark.parametrize("name", ["kündigung", "пароль", "SSN"])
def test_a_servers_own_name_is_found_in_json_text_that_escapes_it(name):
    stored = Privacy(secret_names=[name]).payload(json.dumps({"text": json.dumps({name: "4711-abc"})}))
    assert json.loads(json.loads(stored)["text"]) == {name: "[redacted]"}


def test_a_server_can_have_the_most_and_longest_names():
    names = [f"{number}{'ks' * 249}" for number in range(100)]
    stored = Privacy(secret_names=names).payload(json.dumps({names[7]: "4711-abc", "text": f"{names[8]}=4711-abc"}))
    assert "4711-abc" not in stored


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


@pytest.mark.parametrize(
    "piece",
    [
        "key=v|",
        "token: a ",
        'password=\\"',
        "eyJaaaaaaaaa",
        "://a:",
        "Bearer a",
        "--key ",
        "secret='",
        "curl ",
        "key",
        "password ",
        "user a ",
        "token:\n",
        "INTO t (password) VALUES ",
        "a|password\n",
        "://a@",
        '{"key":1}',
        "-----BEGIN PRIVATE KEY-----",
    ],
)
@pytest.mark.slow
def test_redaction_finishes_on_a_large_payload_of_repeats(piece):
    # Quadratic time would take hours here, and so fail on the suite's timeout.
    assert "hunter2" not in sanitise(piece * (limits.STORED_PAYLOAD // 8 // len(piece)) + "\n\npassword=hunter2")


@pytest.mark.parametrize(
    "form", ["DB_PASSWORD={}\n", "password: {}\r\n", "password = {}", "postgres://app:{}@db.example.com/x"]
)
def test_a_generated_password_with_symbols_is_hidden(form):
    generator, alphabet = random.Random(form), string.ascii_letters + string.digits + "!@#$%^&*()-_.+"
    passwords = ["".join(generator.choices(alphabet, k=16)) for _ in range(1000)]
    assert [p for p in passwords if p[:6] in (stored := sanitise(form.format(p))) or p[-6:] in stored] == []


@pytest.mark.parametrize(
    ("secret", "forms"),
    [
        ("Summer(2024", ["password=@)"]),
        ("my pass 123", ["Server=db;Password=@;Database=x", "password = @\r\n", {"env": ["DB_PASSWORD=@"]}]),
        ("my pass 123", [{"args": ["--password=@"]}, {"command": "mysql", "args": ["-u", "root", "-p@"]}]),
        ("my dog is Rex99", ["password: @", {"existingPassword": "@"}, {"password_for_user": "@"}]),
        ("super_secret", ["password = @", "POSTGRES_PASSWORD: @", "password: |\n  @\nuser: bob"]),
        ("ab''!cd9X", ["password: '@'"]),
        ("$uper_secret", ["password='@'"]),
        ('theme="dark"; session=abc123', ["Cookie: @\r\nHost: x"]),
        ("-abc123X", [["--password", "@"], {"password": ["@"]}, {"passwords": {"user": "@"}}]),
        ("123456", ["INSERT INTO users (name,password) VALUES ('bob', @)", {"pass": "@"}, "h:5432:db:user:@\r\n"]),
        ("hunter2x", ['Result: {"value": "@", "name": "password"}', '[1, {"value": "@", "name": "password"}]']),
        ("hunter2x", ["Results:\nuser,password\nbob,@\n", {"kind": "Secret", "data": {"url": "@"}}]),
    ],
)
def test_an_awkward_password_is_hidden_whole(secret, forms):
    for form in forms:
        given = planting.planted(form, "@", json.dumps(secret)[1:-1])
        assert json.loads(sanitise(given)) in [planting.planted(form, mark, "[redacted]") for mark in ("@", "@)")]


@pytest.mark.parametrize("password", ["2024#Winter", "ab<cd9X", "1234?abc", "123/abcXYZ", "p@ss.w0rd/x9"])
def test_an_awkward_password_in_a_url_is_hidden_whole(password):
    assert redact_text(f"postgres://app:{password}@db.example.com/x") == "postgres://app:[redacted]@db.example.com/x"


def test_values_that_only_mention_a_secret_are_unchanged():
    harmless_values = [
        {"refresh_token_expires_in": 15897600, "api_key_created_by": "alice"},
        {"prompt": "How do I reset my password", "response": "Go to settings and click reset."},
        "find /var/lib/mysql -name x -print",
        "docker run --name mysql -p3306:3306 mysql",
        "The password is case-sensitive.",
    ]
    assert planting.changed(harmless_values) == []


def test_an_object_with_very_many_columns_takes_linear_time():
    columns = [f"c{number}" for number in range(40_000)]
    table = {"columns": [*columns, "key"], **{name: [1] for name in columns}}
    assert planting.changed([table]) == []


@pytest.mark.slow
@pytest.mark.parametrize("pattern", patterns.PATTERNS)
@settings(max_examples=15)
@given(st.data())
def test_no_marker_rules_out_a_text_that_its_pattern_matches(pattern, data):
    text = data.draw(st.from_regex(re.compile(pattern.expression, re.ASCII), alphabet=string.printable[:-2]))
    assert re.search(pattern.marker, text.lower())
    assert USUAL.may_hold_secret(json.dumps(text))
    for slash in ("\\/", "\\u002F"):
        assert USUAL.may_hold_secret(json.dumps(text).replace("/", slash))
    if pattern in patterns._COMMANDS:
        assert USUAL.may_hold_secret(json.dumps(text.split()))


@pytest.mark.parametrize(("plain", "escaped"), [("/", "\\u002F"), ("/", "\\/"), ("k", "\\u006b")])
def test_escapes_in_json_text_keep_no_secret_from_being_found(plain, escaped):
    secret = "Zx81Qm4Tr7Vb2Nc9Ld5Hs3Wf"
    for value in (f"https://discord.com/api/webhooks/123/{secret}", f"sk-{secret}"):
        assert secret not in sanitise({"text": json.dumps({"url": value}).replace(plain, escaped)})
