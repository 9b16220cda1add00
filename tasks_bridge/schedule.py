"""Says when to ask a server about a task again. Plain numbers are seconds."""

from typing import TypeGuard

TICK = 0.5
FASTEST = 0.5
DEFAULT_HINT = 2.0
LONGEST_HINT = 600.0
LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 3600.0
LONGEST_GIVING_WAY = 300.0
# A busy server's Retry-After holds up its other tasks no longer than this.
LONGEST_SERVER_PAUSE = 30.0
# A ttl this short is seconds sent as milliseconds, or zero for "none".
SHORTEST_CREDIBLE_TTL = 1.0


def is_credible(ttl: float | None) -> TypeGuard[float]:
    return ttl is not None and ttl >= SHORTEST_CREDIBLE_TTL


def _before_expiry(pause: float, ttl: float | None) -> float:
    if is_credible(ttl):
        pause = min(pause, ttl / 3)
    return max(pause, FASTEST)


def hinted(hint: float | None, ttl: float | None) -> float:
    return _before_expiry(min(DEFAULT_HINT if hint is None else hint, LONGEST_HINT), ttl)


def after_read(hint: float | None, ttl: float | None, age: float) -> float:
    """Waiting as long as the task has run doubles the pause each time, so a long task costs few requests."""
    return max(hinted(hint, ttl), _before_expiry(min(age, LONGEST_BACKOFF), ttl))


def after_agents_poll(interval: float, hint: float | None, ttl: float | None) -> float:
    """Returns a little longer than the agent is likely to take, so that its next poll replaces ours."""
    pause = 1.25 * max(interval, hinted(hint, ttl)) + 0.5
    # An agent that has left must not cost the result.
    return min(pause, ttl / 2) if is_credible(ttl) else pause


def after_rate_limit(strikes: int, retry_after: float | None, *, was_ours: bool) -> float:
    """Retry-After is taken at its word only for a first refusal of our own. After that, the agent needs more room."""
    asked_for = min(retry_after or 0, LONGEST_RETRY_AFTER)
    if asked_for and was_ours and strikes == 1:
        return asked_for
    return max(asked_for, min(LONGEST_BACKOFF * 2 ** min(strikes - 1, 10), LONGEST_GIVING_WAY))


def before_result_expires(ttl: float | None, age: float) -> float | None:
    """Returns the seconds for which the result of a task that has just ended can be left on its server."""
    if not is_credible(ttl):
        return None
    # The specification counts from creation. A task that has outlived its ttl shows that the server counts otherwise.
    left = ttl - age if age < ttl else ttl
    return left - min(max(ttl / 10, 1.5), 10)


def after_failure(failures: int, ttl: float | None, retry_after: float | None = None) -> float:
    backoff = _before_expiry(min(2.0 ** min(failures - 1, 10), LONGEST_BACKOFF), ttl)
    return max(backoff, min(retry_after or 0, LONGEST_RETRY_AFTER))
