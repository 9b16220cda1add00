from datetime import datetime
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router, Schema, Status

from dashboard.api.base import Input, Request
from dashboard.resources.lookups import task_or_404
from tasks_bridge.actions import redaction
from tasks_bridge.actions.authorisation import authorise
from tasks_bridge.models import RedactionJob

router = Router(tags=["redaction"])


class Confirmation(Input):
    """Without `confirm`, nothing changes, and the reply only says what would."""

    confirm: bool = False


class Erasure(Confirmation):
    reason: str = ""


class Job(Schema):
    id: int
    stage: RedactionJob.Stage
    # Rows.
    total: int
    checked: int
    # Values.
    changed: int
    problem: str
    created_at: datetime
    finished_at: datetime | None


class Plan(Schema):
    counts: dict[str, int]
    description: str
    job: Job | None


@router.post("/redactions", response={200: Plan, 202: Plan})
def redact_history(request: Request, body: Confirmation = Confirmation()) -> Status[dict[str, Any]]:
    """Apply today's redaction rules, and each server's own, to the stored history."""
    counts = redaction.count_history(request.auth)
    job = redaction.redact_history(request.auth) if body.confirm else None
    return Status(
        202 if job else 200, {"counts": counts, "description": redaction.describe_history(counts), "job": job}
    )


@router.get("/redactions/{int:id}", response=Job)
def get_job(request: Request, id: int) -> RedactionJob:
    """When `stage` is `done`, SQLite's files hold no trace of the old values."""
    authorise(request.auth, redaction.ERASE)
    visible = RedactionJob.objects.filter(actor=request.auth.name, is_erasure=True)
    return get_object_or_404(visible if request.auth.why_not_manage else RedactionJob, pk=id)


@router.post("/tasks/{int:id}/erase", response={200: Plan, 202: Plan})
def erase_payloads(request: Request, id: int, body: Erasure = Erasure()) -> Status[dict[str, Any]]:
    """Erase a task's arguments, result, error and messages."""
    task = task_or_404(request.auth, id)
    counts = redaction.count_payloads(request.auth, task)
    job = redaction.erase_payloads(request.auth, task, body.reason) if body.confirm else None
    return Status(
        202 if job else 200, {"counts": counts, "description": redaction.describe_payloads(counts), "job": job}
    )
