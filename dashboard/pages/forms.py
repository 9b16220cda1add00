"""These helpers submit the form of a page or a dialog to an action."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django_htmx.http import HttpResponseClientRedirect, trigger_client_event

from dashboard.accounts.actors import actor_of
from dashboard.pages.stale_forms import editing
from tasks_bridge import limits
from tasks_bridge.actions import blocks
from tasks_bridge.actions.authorisation import Actor, Forbidden, Refused, authorise
from tasks_bridge.client import call_cancels
from tasks_bridge.common import lengths
from tasks_bridge.models import Kind, Task
from tasks_bridge.search.syntax import QueryError


class LengthField(forms.CharField):
    """With `allows_never`, that word gives infinity."""

    def __init__(
        self, placeholder: str = "such as 30s, 10m or 2h", *, allows_never: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(required=False, widget=forms.TextInput({"placeholder": placeholder}), **kwargs)
        self._read = lengths.seconds_or_never if allows_never else lengths.seconds

    def clean(self, value: Any) -> float | None:
        text = super().clean(value)
        try:
            return self._read(text) if text else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class LifetimeForm(forms.Form):
    expires_in = LengthField("never, or such as 90d", allows_never=True, label="Expires after")


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=limits.REASON_LENGTH, help_text="It goes into the audit log with your name.")


class CancelForm(ReasonForm):
    """Offers to tell the server, for the calls whose server wouldn't be told by default, and to block more."""

    def __init__(self, data: Any, actor: Actor, tasks: QuerySet[Task]) -> None:
        super().__init__(data)
        calls = list(tasks.filter(kind=Kind.CALL, outcome="").select_related("server"))
        self._actor, self._selection = actor, blocks.common_to(tasks)
        if self._selection.server or (any(self._selection) and not actor.allowed.text):
            warnings = blocks.warnings_about(actor.allowed, self._selection)
            self.fields["blocks"] = forms.BooleanField(
                label=f"Also block new calls {self._selection}",
                required=False,
                help_text=" ".join(["The agent is then told why, in your words, until you lift the block.", *warnings]),
            )
        self.untold = call_cancels.not_told_by_default(calls)
        if self.untold:
            is_risky = call_cancels.risky_to_tell(self.untold)
            self.fields["tell_server"] = forms.BooleanField(
                label="Tell the server too, so that it can stop the work",
                required=False,
                help_text=call_cancels.RISK if is_risky else "This server is set never to be told.",
            )

    def block_if_ticked(self) -> None:
        """Call it before the cancel, so that the agent's next call finds the block in force."""
        if self.cleaned_data.get("blocks"):
            blocks.add_block(self._actor, self.cleaned_data["reason"], self._selection)

    @property
    def tell_server(self) -> bool | None:
        return self.cleaned_data.get("tell_server") or None


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def attempt(form: forms.BaseForm, perform: Callable[[dict[str, Any]], HttpResponse]) -> HttpResponse | None:
    """Returns the action's response, or None if the form must be shown again, with the action's objection."""
    if not form.is_valid():
        return None
    try:
        return perform(form.cleaned_data)
    except Forbidden:
        raise
    except Refused as refusal:
        field = getattr(form, "field_for", {}).get(refusal.field, refusal.field)
        if field in form.fields:
            form.add_error(field, _without_input_name(refusal))
        else:
            form.add_error(None, str(refusal))
    except QueryError as error:
        form.add_error("query" if "query" in form.fields else None, error.message)
    return None


def _without_input_name(refusal: Refused) -> str:
    """A refusal starts with the input's name in the API, or a place in it. A form shows it under that input."""
    name = re.escape(refusal.field)
    message = re.sub(rf"^{name}(?= (must|was) )", "This", str(refusal))
    return re.sub(rf" (of|in) {name}(?= must |: )", "", message, count=1)


def dialog(
    request: HttpRequest,
    template: str,
    form: forms.BaseForm,
    perform: Callable[[dict[str, Any]], HttpResponse],
    **context: object,
) -> HttpResponse:
    context = {"form": form, "action": request.get_full_path(), **context}
    return attempt(form, perform) or render(request, f"dialogs/{template}.html", context)


def confirmation(
    request: HttpRequest, title: str, verb: str, message: str, perform: Callable[[], HttpResponse], *state: object
) -> HttpResponse:
    """If `state` changes while the dialog is open, the user is asked again."""
    form = editing(forms.Form(posted(request)), *state)
    return dialog(request, "confirm", form, lambda _: perform(), title=title, verb=verb, message=message)


def for_action(name: str, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """A view that only leads to an action is closed to those who may not take it, even to look."""

    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        authorise(actor_of(request), name, request.path)
        return view(request, **arguments)

    return guarded


def done(message: str) -> HttpResponse:
    """Closes the dialog. The page's live regions show the effect."""
    return trigger_client_event(HttpResponse(status=204), "done", {"message": message})


def client_redirect(url: str) -> HttpResponse:
    return HttpResponseClientRedirect(url)
