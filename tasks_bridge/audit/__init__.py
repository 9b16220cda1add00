"""The audit log: append-only, and chained with a keyed hash."""

from tasks_bridge.audit.chain import append, current_key, log
from tasks_bridge.audit.strangers import log_stranger

__all__ = ["append", "current_key", "log", "log_stranger"]
