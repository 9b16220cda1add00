"""The audit log: append-only, and chained with a keyed hash."""

from tasks_bridge.audit.chain import append, check_secret, log
from tasks_bridge.audit.strangers import log_stranger

__all__ = ["append", "check_secret", "log", "log_stranger"]
