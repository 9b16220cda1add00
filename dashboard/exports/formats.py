"""Encodes records as JSON Lines, and as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from tasks_bridge.protocol import jsontext

# Excel holds 32,767 characters in a cell, and spills the rest into new rows.
LONGEST_CELL = 32_000
_FORMULA = re.compile(r"[\s\x00-\x1f]*[=+\-@＝＋－＠]|[\t\r\n]")
# This matches text that a spreadsheet would turn into a different number.
_MANGLED_NUMBER = re.compile(r"(?:0\d+|\d{16,}|\d+[eE]\d+)\Z")
_encode = DjangoJSONEncoder(separators=(",", ":")).encode


def json_line(record: Mapping[str, Any], events: Iterable[Mapping[str, Any]] | None = None) -> Iterator[str]:
    if events is None:
        yield _encode(record) + "\n"
        return
    yield _encode(record)[:-1] + ',"events":['
    for index, event in enumerate(events):
        yield "," * bool(index) + _encode(event)
    yield "]}\n"


def cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, datetime):
        return value.isoformat(" ", "milliseconds")[:23]
    text = jsontext.storable(value) if isinstance(value, str) else jsontext.dump(value) if value not in ([], {}) else ""
    if len(text) > LONGEST_CELL // 2 and len(text.encode("utf-16-le")) > 2 * LONGEST_CELL:
        kept = text.encode("utf-16-le")[: 2 * LONGEST_CELL].decode("utf-16-le", "ignore")
        text = f"{kept}… [cut for spreadsheets; JSON Lines has all]"
    return f"'{text}" if _FORMULA.match(text) or _MANGLED_NUMBER.match(text) else text


def csv_lines(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> Generator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    # The byte order mark is how Excel knows that it is UTF-8.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for row in rows:
        writer.writerow(map(cell, row))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
