"""Finds secrets in what agents and servers send, by the names that they go under and by their shapes."""

from tasks_bridge.protocol.redaction.names import is_secret_name
from tasks_bridge.protocol.redaction.text import USUAL, Redactor, redact_text
from tasks_bridge.protocol.redaction.values import REDACTED

__all__ = ["REDACTED", "USUAL", "Redactor", "is_secret_name", "redact_text"]
