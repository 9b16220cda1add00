"""These dialogs take secrets out of what is already stored."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from dashboard.accounts.actors import actor_of
from dashboard.live.regions import Fragments, Region, Viewer
from dashboard.pages.forms import ReasonForm, confirmation, dialog, done, posted
from dashboard.resources.lookups import task_or_404
from tasks_bridge.actions import redaction


def _progress() -> Fragments:
    return {"redaction": render_to_string("admin/redaction.html", {"job": redaction.latest_job()})}


def regions(viewer: Viewer) -> list[Region]:
    return [] if viewer.actor.why_not_manage else [Region(_progress, gap=0.5, refresh=1)]


def redact_history(request: HttpRequest) -> HttpResponse:
    def perform() -> HttpResponse:
        redaction.redact_history(actor_of(request))
        return done("The rules are being applied.")

    message = redaction.describe_history(redaction.count_history(actor_of(request)))
    return confirmation(request, "Apply today's rules to the history?", "Apply the rules", message, perform)


def erase(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)

    def perform(data: dict[str, str]) -> HttpResponse:
        redaction.erase_payloads(actor_of(request), task, data["reason"])
        return done("The payloads are erased.")

    message = redaction.describe_payloads(redaction.count_payloads(actor_of(request), task))
    return dialog(request, "erase", ReasonForm(posted(request)), perform, task=task, message=message)
