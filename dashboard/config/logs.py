"""What reaches the log, and in which shape."""

import json
import logging
import socket
from datetime import UTC, datetime

from tasks_bridge.protocol.redaction import redact_text

_REPEAT_AFTER = 30.0
_EXPECTED = (
    # Leaving a reply unfinished is how the gateway passes a dropped connection on.
    "ASGI callable returned without",
    # The pool also says why it can't connect, which is what matters.
    "discarding closed connection",
    "reconnection attempt in pool",
)


class PlainFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "host": socket.gethostname(),
            "pid": record.process,
            "message": redact_text(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = redact_text(self.formatException(record.exc_info))
        return json.dumps(line)


class DropNoise(logging.Filter):
    """Drops expected and repeated messages. In an outage, every attempt fails with the same message."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._since = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if str(record.msg).startswith(_EXPECTED):
            return False
        if abs(record.created - self._since) > _REPEAT_AFTER:
            self._seen, self._since = set(), record.created
        key = (record.getMessage(), repr(record.exc_info[1]) if record.exc_info else "")
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new
