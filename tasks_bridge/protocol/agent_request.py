"""One request from an agent, kept until its reply."""

import re
from collections.abc import Mapping

from tasks_bridge import limits
from tasks_bridge.protocol import descriptions, facts, versions
from tasks_bridge.protocol.digests import arguments_digest
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.labels import ONLY_BAGGAGE, LabelSources, labels_in
from tasks_bridge.protocol.sanitising import CUT, is_whole, sanitise, sanitise_name
from tasks_bridge.protocol.snapshots import wire_id_of

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-(?:([0-9a-f]{16})-)?")


class AgentRequest:
    __slots__ = ("_headers", "_label_sources", "birth", "id", "key", "meta", "method", "params", "task", "whole")

    def __init__(
        self,
        method: str,
        message: Json,
        whole: bool,
        headers: Mapping[str, str] = {},
        label_sources: LabelSources = ONLY_BAGGAGE,
    ) -> None:
        self.method, self.whole, self._headers, self._label_sources = method, whole, headers, label_sources
        self.id = message.get("id")
        self.key = wire_id_of(self.id)
        self.params = member(message, "params")
        self.meta = member(self.params, "_meta")
        self.birth = self.task = ""

    @property
    def client(self) -> facts.Client | None:
        """Returns the client, or None where it introduces itself once a session instead."""
        if versions.META_CAPABILITIES not in self.meta:
            return None
        meta = self.meta
        return descriptions.read_client(member(meta, versions.META_CLIENT), member(meta, versions.META_CAPABILITIES))

    @property
    def name(self) -> str:
        return sanitise_name(self.params.get("name", self.params.get("uri")))

    @property
    def progress_token(self) -> str:
        return wire_id_of(self.meta.get("progressToken"))

    def stored_arguments(self, limit: int, *, keeps_media: bool) -> str:
        arguments = self.params.get("arguments")
        if not self.whole:
            arguments = {**member(arguments), "…": f"{CUT}: the request was too large, so this is only its start]"}
        return "" if arguments is None else sanitise(arguments, limit, keeps_media=keeps_media)

    def describe(self, limit: int = limits.STORED_PAYLOAD, *, keeps_media: bool = True) -> facts.Call:
        traceparent = self.meta.get("traceparent") or self._headers.get("traceparent")
        trace = _TRACEPARENT.match(str(traceparent)) if traceparent else None
        stored = self.stored_arguments(limit, keeps_media=keeps_media)
        return facts.Call(
            method=sanitise_name(self.method),
            name=self.name,
            arguments=stored,
            client=descriptions.software_name(member(self.meta, versions.META_CLIENT)),
            trace_id=trace[1] if trace else "",
            progress_token=self.progress_token,
            labels=labels_in(self._label_sources, self._headers, self.meta),
            parent_span=(trace and trace[2]) or "",
            arguments_digest=arguments_digest(self.params["arguments"]) if self.whole and not is_whole(stored) else "",
        )
