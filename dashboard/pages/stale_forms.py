"""Refuses a form or a button whose subject somebody else has changed since it was shown, and keeps what was typed."""

import json
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.crypto import salted_hmac

from tasks_bridge.actions.authorisation import Conflict

_SHOWN = "shown"
_CHANGED = "Somebody has just changed this, so nothing was saved. It now shows their changes: check it again."


def digest_of(*state: object) -> str:
    """It is keyed, because the state may hold secrets."""
    return salted_hmac(_SHOWN, repr(state), algorithm="sha256").hexdigest()


def check_as_shown(request: HttpRequest, *state: object) -> None:
    """Guards a button that has no form. Its URL has `?shown=`, with the digest of the state that its page showed."""
    if request.GET.get(_SHOWN) not in (None, digest_of(*state)):
        raise Conflict("Somebody has just changed this, so nothing was done. Check it again.")


def editing[Form: forms.BaseForm](form: Form, *state: object) -> Form:
    """Call it once the form has all its fields. `state` is what they don't show, but the decision depends on."""
    present: dict[str, Any] = {name: _untouched(form, name) for name in form.fields}
    present[_SHOWN] = digest_of(*state)
    if (before := shown_before(form, present)) is not None:
        _merge(form, before, present)
    return form


def shown_before(form: forms.BaseForm, present: dict[str, Any]) -> dict[str, Any] | None:
    """Has the form's page send `present` back. Returns what the page did send, if that differs."""
    vars(form)[_SHOWN] = shown = json.dumps(present)
    if (sent := form.data.get(_SHOWN, shown)) == shown:
        return None
    try:
        return dict(json.loads(sent))
    except ValueError, TypeError:
        return {}


def _merge(form: forms.BaseForm, before: dict[str, Any], present: dict[str, Any]) -> None:
    assert isinstance(form.data, QueryDict)
    form.data, clashes = (data := form.data.copy()), []
    for name in form.fields:
        typed = _normalised(data.getlist(name))
        if typed == before.get(name, []):
            data.setlist(name, present[name])
        elif present[name] not in (typed, before.get(name)):
            clashes.append(name)
    form.add_error(None, _CHANGED)
    for name in clashes:
        form.add_error(name, f"They changed this too, to “{', '.join(present[name])}”.")


def _untouched(form: forms.BaseForm, name: str) -> list[str]:
    """Returns what a browser sends for a field that is left as it was shown."""
    field = form.fields[name]
    value = field.prepare_value(form.get_initial_for_field(field, name))
    if isinstance(field.widget, forms.CheckboxInput):
        return ["on"] * bool(value)
    if value is None or isinstance(field.widget, forms.PasswordInput):
        return []
    return _normalised([str(each) for each in (value if isinstance(value, list | tuple) else [value])])


def _normalised(values: list[str]) -> list[str]:
    return sorted(value.replace("\r\n", "\n") for value in values if value)
