"""Keeps the audit log, which is append-only and chained with a keyed hash."""

from tasks_bridge.audit.anonymous_refusals import log_anonymous_refusal
from tasks_bridge.audit.chain import append, current_key, log

__all__ = ["append", "current_key", "log", "log_anonymous_refusal"]
