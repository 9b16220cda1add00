"""Turns an id or a name from a request into a row, or a 404 that says what is missing."""

from django.http import Http404

from dashboard.models import SavedView
from tasks_bridge.models import Action, ActionKind, Agent, BulkCancel, Server, Task
from tasks_bridge.protocol.keeping import keep_name


def task_or_404(pk: int) -> Task:
    if task := Task.objects.select_related("server", "agent", "watch", "payload").filter(pk=pk).first():
        return task
    raise Http404(f"There is no task {pk}.")


def server_or_404(name: str) -> Server:
    if server := Server.objects.current().filter(name=keep_name(name)).first():
        return server
    raise Http404(f"There is no server named {keep_name(name)}.")


def agent_or_404(name: str) -> Agent:
    if agent := Agent.objects.filter(name=keep_name(name), revoked_at=None).first():
        return agent
    raise Http404(f"There is no agent named {keep_name(name)}.")


def run_or_404(pk: int) -> Action:
    if launch := Action.objects.select_related("server").filter(pk=pk, kind=ActionKind.LAUNCH).first():
        return launch
    raise Http404(f"There is no run {pk}.")


def bulk_or_404(pk: int) -> BulkCancel:
    if bulk := BulkCancel.objects.defer("task_ids").filter(pk=pk).first():
        return bulk
    raise Http404(f"There is no bulk cancel {pk}.")


def view_or_404(pk: int) -> SavedView:
    if view := SavedView.objects.filter(pk=pk).first():
        return view
    raise Http404(f"There is no saved view {pk}.")
