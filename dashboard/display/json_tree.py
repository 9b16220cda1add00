"""JSON is shown as a collapsible tree, which is built on the server because a browser would round big integers."""

from html import escape
from typing import Any

from django.utils.safestring import SafeString

from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.privacy import ERASED, NOT_STORED, PRUNED
from tasks_bridge.protocol.redaction import REDACTED

_ABSENT = {
    NOT_STORED: "Not stored: this server is set to store no payloads.",
    PRUNED: "Removed after its retention period.",
    ERASED: "Erased by an admin.",
}
_OPEN_LEVELS = 3
_MOST_NODES = 1500
_LONGEST_STRING = 2000
_MOST_CHARACTERS = 100_000


def json_tree(text: str) -> SafeString:
    if text in _ABSENT:
        return SafeString(f'<p class="muted">{_ABSENT[text]}</p>')
    return SafeString(f'<div class="json">{_Tree().node("", jsontext.parse(text), 0)}</div>')


class _Tree:
    def __init__(self) -> None:
        self._nodes = self._characters = 0

    def node(self, label: str, value: Any, depth: int) -> str:
        self._nodes += 1
        self._characters += len(label)
        if not isinstance(value, dict | list) or not value:
            return f"<div>{label}{self._leaf(value)}</div>"
        is_object = isinstance(value, dict)
        children: list[str] = []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if self._nodes > _MOST_NODES or self._characters > _MOST_CHARACTERS:
                children.append(f'<div class="muted">{len(value) - len(children):,} more; copy it to see all</div>')
                break
            name = f'<span class="key">{escape(jsontext.dump(key)[1:-1])}</span>: ' if is_object else ""
            children.append(self.node(name, item, depth + 1))
        size = f"{{{len(value):,}}}" if is_object else f"[{len(value):,}]"
        summary = f'<summary>{label}<span class="muted">{size}</span></summary>'
        return f"<details{' open' * (depth < _OPEN_LEVELS)}>{summary}{''.join(children)}</details>"

    def _leaf(self, value: Any) -> str:
        text = jsontext.dump(value)
        kind = "redacted" if value == REDACTED else "string" if isinstance(value, str) else "literal"
        rest = len(text) - _LONGEST_STRING
        self._characters += min(len(text), _LONGEST_STRING)
        more = f' <span class="muted">{rest:,} more characters; copy it to see all</span>' if rest > 0 else ""
        return f'<span class="{kind}">{escape(text[:_LONGEST_STRING])}</span>{more}'
