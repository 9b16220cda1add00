"""How a value that doesn't fit its schema is worded, in the API and under a form's field."""

import pytest
from django import forms

from dashboard.pages.forms import attempt
from tasks_bridge.actions.authorisation import Refused
from tasks_bridge.protocol.schemas import problem_with

TEXT = {"type": "string"}
PERSON = {"properties": {"name": TEXT}}


@pytest.mark.parametrize(
    ("schema", "value", "in_the_api", "in_a_form"),
    [
        (TEXT, 1, "to", "This"),
        ({"items": TEXT}, [1], "Item 1 of to", "Item 1"),
        ({"items": {"items": TEXT}}, [["a", 1]], "Item 2 of item 1 of to", "Item 2 of item 1"),
        ({"items": PERSON}, [{}, {"name": 1}], "name in item 2 of to", "name in item 2"),
        (PERSON, {"name": 1}, "name in to", "name"),
    ],
)
def test_the_place_of_a_mistake_is_named_in_words(schema, value, in_the_api, in_a_form):
    field, message = problem_with({"to": value}, {"properties": {"to": schema}})
    assert message == f"{in_the_api} must be text."

    def refuse(_):
        raise Refused(message, field)

    form = forms.Form({})
    form.fields["to"] = forms.CharField(required=False)
    attempt(form, refuse)
    assert form.errors == {"to": [f"{in_a_form} must be text."]}
