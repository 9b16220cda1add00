"""Turns a task's requests for input into the questions that an operator sees."""

import hashlib
from typing import NamedTuple

from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.sanitising import sanitise_text


class Question(NamedTuple):
    key: str
    # The kind is "form", "url", "sampling" or "other". Only a form can be accepted from Tasklens.
    kind: str
    message: str
    schema: Json
    url: str
    request: str

    @property
    def ref(self) -> str:
        """Returns a hash that stands for the question in a URL. A server may ask another under the same key."""
        asked = jsontext.dump([self.key, self.message, self.schema, self.url])
        return hashlib.blake2b(asked.encode(), digest_size=8).hexdigest()

    @property
    def is_elicitation(self) -> bool:
        return self.kind in ("form", "url")

    def has_message(self, message: str) -> bool:
        """Compares the message as it is stored, because `self.message` may be cut short."""
        return member(jsontext.parse(self.request), "params").get("message") == message


def questions_in(input_requests: str) -> list[Question]:
    return [_read(key, member(request)) for key, request in jsontext.parse(input_requests or "{}").items()]


def declines(responses: Json) -> bool:
    """Returns whether every response turns its question down, or dismisses it."""
    return bool(responses) and all(member(each).get("action") in ("decline", "cancel") for each in responses.values())


def _read(key: str, request: Json) -> Question:
    params = member(request, "params")
    if request.get("method") == "elicitation/create":
        kind = {"form": "form", "url": "url"}.get(str(params.get("mode", "form")), "other")
    else:
        kind = "sampling" if request.get("method") == "sampling/createMessage" else "other"
    message, url = sanitise_text(params.get("message")), sanitise_text(params.get("url"))
    return Question(key, kind, message, member(params, "requestedSchema"), url, jsontext.dump(request))
