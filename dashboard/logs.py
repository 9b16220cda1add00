import logging

from tasks_bridge.protocol.redaction import redact_text


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record))


class DropExpected(logging.Filter):
    """Leaving a reply unfinished is how the gateway passes a dropped connection on."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("ASGI callable returned without")
