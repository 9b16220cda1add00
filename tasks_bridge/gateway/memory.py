"""What the exchanges of one process share."""

from dataclasses import dataclass, field

from tasks_bridge.gateway.journal import Journal
from tasks_bridge.gateway.listeners import Listeners
from tasks_bridge.news import News, Recent
from tasks_bridge.observations import Caller
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.jsontext import Json


@dataclass
class Memory:
    journal: Journal
    # By server, session and SSE event id: the requests that a stream resumed from there may answer.
    resumable: Recent[Conversation] = field(default_factory=Recent)
    # Which agent made a session or a task, until the database knows it too.
    owners: Recent[int] = field(default_factory=Recent)
    # With the protocol version, capabilities and `_meta` that each was made for.
    callers: Recent[tuple[tuple[str, Json, Json], Caller]] = field(default_factory=Recent)
    news: News = field(default_factory=News)

    def __post_init__(self) -> None:
        self.listeners = Listeners(self.journal)
