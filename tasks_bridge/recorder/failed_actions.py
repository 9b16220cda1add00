"""Audits an action that failed, without the server's own words. Erasing and retention can't reach the audit chain."""

import copy
from datetime import datetime

from tasks_bridge.models import Action, Task
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.failures import NO_OWN_CONNECTION, without_servers_words
from tasks_bridge.recorder.batch import Batch


def cause_of(failure: Failure) -> str:
    """Keeps an HTTP status, a JSON-RPC code, or Tasklens's own words."""
    if failure.kind is Trouble.REDIRECTED:
        return "The server redirects to another URL"
    if failure.message.startswith(NO_OWN_CONNECTION):
        return NO_OWN_CONNECTION
    return without_servers_words(failure.message, is_rpc_error=bool(failure.error))


def audit(batch: Batch, action: Action, task: Task | None, at: datetime, cause: str, target: str = "") -> None:
    """The entry has `cause` in place of the action's detail, if there is one."""
    if cause:
        action = copy.copy(action)
        action.detail = cause
    batch.audit_action(action, task, at, target)
