"""JSON as servers really send it, and as databases can store it."""

import json
from typing import Any

import jiter

Json = dict[str, Any]

# The standard library keeps big integers exact and accepts lone surrogates. NaN stays a word.
_decode = json.JSONDecoder(parse_constant=str, strict=False).decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def parse(text: str) -> Any:
    return _decode(text)


def parse_messages(data: bytes, *, whole: bool = True) -> list[Json] | None:
    """The JSON-RPC messages in a body, or None if it isn't JSON. With `whole` false, `data` is only the start."""
    try:
        if whole:
            value = _decode(data.decode(errors="replace").removeprefix("\ufeff"))
        else:
            value = jiter.from_json(data, partial_mode="trailing-strings")
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict):
        return [value]
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else None


def dump(value: Any) -> str:
    return _escape_surrogates(_encode(value))


def storable(text: str) -> str:
    """Spell out the characters that PostgreSQL or UTF-8 can't hold."""
    return _escape_surrogates(text).replace("\0", "\\u0000")


def _escape_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def member(value: Any, *path: str) -> Json:
    """The object at `path`, or an empty one if anything on the way is missing or not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def nests_deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(nests_deeper_than(item, levels - 1) for item in items)
