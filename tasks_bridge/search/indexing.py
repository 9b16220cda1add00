"""Builds the text that searches run over. It is case-folded here, because SQLite folds only ASCII."""

import hashlib
from collections.abc import Iterator
from typing import Any

from tasks_bridge import limits
from tasks_bridge.models import Task
from tasks_bridge.protocol import jsontext

_LONGEST_PLAIN = 100


def folded_text(task: Task) -> str:
    return "\n".join((task.task_id, task.tool, task.trace_id, task.status_message, task.progress_message)).casefold()


def index_arguments(arguments: str) -> tuple[str, str]:
    """Returns the `text` and `paths` of a SearchEntry."""
    leaves = list(_leaves(jsontext.parse(arguments), ""))
    # The shortest words come first, so that one huge value doesn't push an id out of what is searched.
    words = sorted({word for path, value in leaves for word in (path[-_LONGEST_PLAIN:], value)}, key=len)
    text = "\n".join(words)[: limits.SEARCHED_ARGUMENTS]
    lines = dict.fromkeys(path_line(path, value) for path, value in leaves)
    return jsontext.storable(text.casefold()), "".join(f"\n{line}" for line in lines) + "\n"


def path_line(path: str, value: str | None) -> str:
    """Returns the line for a path and value or, with no value, the start that every line for this path has."""
    return f"{_compact(path)}\t{'' if value is None else _compact(value)}"


def _compact(text: str) -> str:
    # Folding a long value costs more than it is worth: no query is long enough to match it.
    text = text.casefold() if len(text) <= limits.QUERY_LENGTH else text[: limits.QUERY_LENGTH + 1]
    if len(text) <= _LONGEST_PLAIN and text.isprintable():
        return text
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Lists add nothing to a path: `args.tags:a` matches any item."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}"[: limits.STORED_NAME] if path else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value if isinstance(value, str) else jsontext.dump(value)
