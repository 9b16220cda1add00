"""A server's own patterns hide the same text however many there are, and only those that match cost anything."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks_bridge.protocol.privacy import compile_patterns
from tasks_bridge.protocol.redaction import REDACTED
from tasks_bridge.protocol.redaction.own_patterns import OwnPatterns

pytestmark = pytest.mark.one_store
PATTERNS = ["ab", "^c", "c$", r"\bb", "(?i)É+", "red", r"\Qa.", r"\d{2}", "(?P<x>1)", "(?P<x>b)c", "(?m)^a", "c|1"]
texts = st.lists(st.sampled_from([*"abc1é. \n", REDACTED]), max_size=12).map("".join)
texts |= texts.map(lambda text: text + " " * 600 + text)


@given(st.lists(st.sampled_from(PATTERNS), min_size=1, max_size=6).map(compile_patterns), texts)
def test_it_is_the_same_as_applying_each_in_turn(patterns, text):
    expected = text
    for pattern in patterns:
        expected = REDACTED.join(pattern.sub(REDACTED, part) for part in expected.split(REDACTED))
    assert OwnPatterns(patterns).hide(text) == expected


def test_only_a_pattern_that_matches_is_applied():
    applied = []

    def spy_on(pattern):
        return SimpleNamespace(pattern=pattern.pattern, sub=lambda *given: applied.append(1) or pattern.sub(*given))

    patterns = OwnPatterns([*map(spy_on, compile_patterns([rf"\bACME{n}-[A-Z0-9]{{12}}" for n in range(100)]))])
    assert (patterns.hide("An ordinary row"), applied) == ("An ordinary row", [])
    assert (patterns.hide("Key ACME42-0123456789AB."), applied) == (f"Key {REDACTED}.", [1])


def test_a_set_that_fails_hides_no_less():
    patterns = OwnPatterns(compile_patterns(["ab", "c$"]))
    patterns._all = SimpleNamespace(Match=lambda text: None)
    assert patterns.hide("ab c") == f"{REDACTED} {REDACTED}"


def test_patterns_that_are_too_large_to_share_a_pass_still_apply():
    patterns = OwnPatterns(compile_patterns([rf"k{n}:\pL{{40}}" for n in range(30)]))
    assert patterns._all is None
    assert patterns.hide(f"k29:{'é' * 40}!") == f"{REDACTED}!"
