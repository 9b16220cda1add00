from tasks_bridge.models.actions import Action, ActionKind, BulkCancel, Step
from tasks_bridge.models.agents import Agent, AgentSession
from tasks_bridge.models.audit import AuditEntry, AuditHead
from tasks_bridge.models.servers import InlineCalls, Server, Tool
from tasks_bridge.models.summaries import Rollup, Tally
from tasks_bridge.models.system import JournalCursor, OAuthValue, Outage, Parked, Pulse, Retention
from tasks_bridge.models.tasks import Payload, SearchEntry, Task, TaskEvent
from tasks_bridge.models.watches import Watch
from tasks_bridge.models.words import Attention, Cancel, EventKind, Outcome, ResultKind, Source

__all__ = [
    "Action",
    "ActionKind",
    "Agent",
    "AgentSession",
    "Attention",
    "AuditEntry",
    "AuditHead",
    "BulkCancel",
    "Cancel",
    "EventKind",
    "InlineCalls",
    "JournalCursor",
    "OAuthValue",
    "Outage",
    "Outcome",
    "Parked",
    "Payload",
    "Pulse",
    "ResultKind",
    "Retention",
    "Rollup",
    "SearchEntry",
    "Server",
    "Source",
    "Step",
    "Tally",
    "Task",
    "TaskEvent",
    "Tool",
    "Watch",
]
