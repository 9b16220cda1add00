"""These dialogs act on one task."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from dashboard.accounts.actors import actor_of
from dashboard.pages.forms import CancelForm, ReasonForm, client_redirect, dialog, done, posted
from dashboard.pages.schema_forms import SchemaForm
from dashboard.pages.stale_forms import check_as_shown
from dashboard.resources.lookups import task_or_404
from tasks_bridge import limits
from tasks_bridge.actions import answers, tasks
from tasks_bridge.actions.authorisation import Conflict
from tasks_bridge.models import Task
from tasks_bridge.protocol.questions import questions_in
from tasks_bridge.rules.names import RuleNames
from tasks_bridge.storage.access import SIDECAR, STDIO


class SnoozeForm(forms.Form):
    seconds = forms.TypedChoiceField(
        label="For",
        coerce=int,
        initial=3600,
        choices=[(900, "15 minutes"), (3600, "1 hour"), (14400, "4 hours"), (86400, "1 day"), (604800, "1 week")],
    )
    note = forms.CharField(required=False, max_length=limits.REASON_LENGTH, help_text="For whoever looks next.")


class FollowForm(forms.Form):
    server = forms.Field()
    task_id = forms.CharField(label="Task id", help_text="The taskId that the server gave.")


def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)
    form = CancelForm(posted(request), actor_of(request), Task.objects.filter(pk=pk))

    def perform(data: dict[str, str]) -> HttpResponse:
        form.block_if_ticked()
        if earlier := tasks.cancel_task(actor_of(request), task, data["reason"], form.tell_server):
            first = RuleNames(actor_of(request).allowed).action_actor(earlier)
            return done(f"{first} had already asked to cancel it. Your name and reason are on record too.")
        return done("Cancel requested.")

    return dialog(request, "cancel", form, perform, task=task)


def snooze(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)

    def perform(data: dict[str, Any]) -> HttpResponse:
        tasks.snooze_task(actor_of(request), task, data["seconds"], data["note"])
        return done("Snoozed.")

    return dialog(request, "snooze", SnoozeForm(posted(request)), perform, task=task)


@require_POST
def wake(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)
    # Rules may cancel the task once its snooze ends.
    check_as_shown(request, task.snoozed_until)
    tasks.snooze_task(actor_of(request), task, 0, "")
    return done("The snooze has ended.")


def give_up(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)

    def perform(data: dict[str, str]) -> HttpResponse:
        tasks.give_up_on_task(actor_of(request), task, data["reason"])
        return done(f"The {task.kind} is recorded as lost.")

    return dialog(request, "give_up", ReasonForm(posted(request)), perform, task=task)


def give_up_all(request: HttpRequest) -> HttpResponse:
    actor, query = actor_of(request), request.GET.get("q", "")
    found = list(tasks.unreachable_among(actor, query, None))
    if "ids" in request.POST:
        # Whoever confirms agrees to those that were counted, and not to any that have become unreachable since.
        shown = set(request.POST["ids"].split(","))
        found = [pk for pk in found if str(pk) in shown]

    def perform(data: dict[str, str]) -> HttpResponse:
        return done(f"{tasks.give_up_on_many(actor, query, found, data['reason']):,} recorded as lost.")

    return dialog(request, "give_up_all", ReasonForm(posted(request)), perform, ids=found, query=query)


def follow(request: HttpRequest) -> HttpResponse:
    def perform(data: dict[str, Any]) -> HttpResponse:
        task = tasks.follow_task(actor_of(request), data["server"], data["task_id"])
        return client_redirect(reverse("task", args=[task.pk]))

    form = FollowForm(posted(request))
    form.fields["server"] = forms.ModelChoiceField(
        actor_of(request).allowed.servers().exclude(url__in=(STDIO, SIDECAR)), to_field_name="name", empty_label=None
    )
    return dialog(request, "follow", form, perform)


def answer(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)
    return answer_dialog(
        request, task.payload.input_requests, partial(answers.answer_task, actor_of(request), task), task=task
    )


def answer_dialog(
    request: HttpRequest, input_requests: str, send: Callable[[answers.Answer], None], **about: object
) -> HttpResponse:
    wanted = request.GET.get("question")
    question = next((q for q in questions_in(input_requests) if q.is_elicitation and wanted in (None, q.ref)), None)
    if question is None:
        raise Conflict(answers.NOT_OPEN if wanted else "It asks nothing that an operator can answer.")
    declines = "decline" in request.POST
    form = forms.Form(request.POST) if declines else SchemaForm(question.schema, posted(request))

    def perform(_: object) -> HttpResponse:
        send(answers.Answer(question.key, form.values() if isinstance(form, SchemaForm) else None, ref=question.ref))
        return done("Declined." if declines else "Your answer is on its way.")

    return dialog(
        request, "answer", form, perform, question=question, action=f"{request.path}?question={question.ref}", **about
    )
