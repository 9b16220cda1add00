"""When to ask a server about a task again. Plain numbers are seconds."""

from datetime import timedelta

# How long claimed work belongs to one worker.
LEASE = timedelta(seconds=40)
TICK = 0.5
FASTEST = 0.5
DEFAULT_HINT = 2.0
LONGEST_HINT = 600.0
LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 3600.0
# Retry-After may be about one caller only, so it holds up the other tasks of that server no longer than this.
LONGEST_SERVER_PAUSE = 30.0
# A ttl this short is seconds sent as milliseconds, or zero for "none".
SHORTEST_CREDIBLE_TTL = 1.0


def _before_expiry(pause: float, ttl: float | None) -> float:
    if ttl is not None and ttl >= SHORTEST_CREDIBLE_TTL:
        pause = min(pause, ttl / 3)
    return max(pause, FASTEST)


def hinted(hint: float | None, ttl: float | None) -> float:
    return _before_expiry(min(DEFAULT_HINT if hint is None else hint, LONGEST_HINT), ttl)


def after_read(hint: float | None, ttl: float | None, quiet_for: float, needed_in: float = LONGEST_BACKOFF) -> float:
    """Quiet tasks are asked less often, but never later than a fresh reading is needed."""
    return max(hinted(hint, ttl), _before_expiry(min(quiet_for / 10, LONGEST_BACKOFF, needed_in), ttl))


def after_agents_read(pause: float, ttl: float | None) -> float:
    """A little longer than the agent is likely to take, so that its next poll replaces ours."""
    return max(pause, _before_expiry(pause + min(pause / 2, 2) + 0.75, ttl))


def after_failure(failures: int, ttl: float | None, retry_after: float | None = None) -> float:
    backoff = _before_expiry(min(2.0 ** min(failures - 1, 10), LONGEST_BACKOFF), ttl)
    return max(backoff, min(retry_after or 0, LONGEST_RETRY_AFTER))
