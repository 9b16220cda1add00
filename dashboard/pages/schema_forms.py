"""This module makes a form from a JSON Schema. Whatever is too complex for a plain field gets a JSON editor."""

import contextlib
import json
import math
from typing import Any

from django import forms
from django.http import QueryDict

from dashboard.pages.stale_forms import digest_of, shown_before
from tasks_bridge.actions.launches import is_incomplete
from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.redaction import is_secret_name
from tasks_bridge.protocol.sanitising import sanitise_name, sanitise_text

MOST_FIELDS = 40
WHOLE, BASIS = "json", "basis"
_ABSENT: Any = sentinel("_ABSENT")
_ENTER_AGAIN = "This was redacted or cut when it was stored. Enter the real value."


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text} isn't a number that JSON can carry")
    return value


class JsonField(forms.CharField):
    widget: forms.Widget = forms.Textarea(attrs={"rows": 5, "class": "code", "spellcheck": "false"})

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return json.loads(text, parse_float=_finite, parse_constant=_finite) if text else _ABSENT
        except json.JSONDecodeError as error:
            place = f"at line {error.lineno}, column {error.colno}"
            raise forms.ValidationError(f"This stops being JSON {place}. Text needs double quotes.") from None
        except RecursionError:
            raise forms.ValidationError("This is nested too deeply.") from None
        except ValueError:
            raise forms.ValidationError("This has a number that is too large, or isn't one.") from None


class NumberField(JsonField):
    # A number is typed as text, because a browser's number box rounds big integers.
    widget = forms.TextInput({"inputmode": "decimal"})

    def clean(self, value: Any) -> Any:
        if not (value or "").strip():
            return super().clean(value)
        try:
            return super().clean(value)
        except forms.ValidationError:
            raise forms.ValidationError("Give a number, such as 12 or 0.5, with no commas or units.") from None


class TextField(forms.CharField):
    def clean(self, value: Any) -> Any:
        # Browsers send a textarea's line ends as CRLF.
        return super().clean(value).replace("\r\n", "\n")


class ChoiceField(forms.TypedChoiceField):
    """Options are sent by position, so that any JSON value can be one."""

    def __init__(self, options: list[tuple[Any, str]], initial: Any, **kwargs: Any) -> None:
        choices = [("", "Choose…"), *((str(index), label) for index, (_, label) in enumerate(options))]
        chosen = next((str(i) for i, (value, _) in enumerate(options) if _same(value, initial)), "")
        super().__init__(
            choices=choices, initial=chosen, coerce=lambda i: options[int(i)][0], empty_value=_ABSENT, **kwargs
        )


def _same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and one == other


def _plain(schema: Json, root: Json) -> Json:
    """Removes the wrappers that Pydantic puts around an optional value or an enum."""
    variants = schema.get("anyOf")
    if isinstance(variants, list) and len(real := [v for v in variants if member(v).get("type") != "null"]) == 1:
        schema = {**member(real[0]), **{key: value for key, value in schema.items() if key != "anyOf"}}
    if str(reference := schema.get("$ref")).startswith("#/"):
        schema = {**member(root, *str(reference)[2:].split("/")), **schema}
    return schema


def _options(schema: Json) -> list[tuple[Any, str]]:
    if schema.get("type") == "boolean":
        return [(True, "Yes"), (False, "No")]
    if isinstance(values := schema.get("enum"), list):
        names = schema.get("enumNames")
        labels = names if isinstance(names, list) and len(names) == len(values) else values
        return [(value, sanitise_name(label) or "null") for value, label in zip(values, labels, strict=True)]
    variants = schema.get("oneOf") or schema.get("anyOf")
    if isinstance(variants, list) and all("const" in member(variant) for variant in variants):
        return [(variant["const"], sanitise_name(variant.get("title", variant["const"]))) for variant in variants]
    return []


def _field(name: str, schema: Json, root: Json, initial: Any, **common: Any) -> forms.Field:
    kind, given = schema.get("type"), initial is not _ABSENT and initial is not None
    options = _options(schema)
    if options and (not given or any(_same(value, initial) for value, _ in options)):
        return ChoiceField(options, initial, **common)
    if kind == "array" and (many := _options(_plain(member(schema, "items"), root))):
        values = [value for value, _ in many]
        if not given or (isinstance(initial, list) and initial == [value for value in values if value in initial]):
            return forms.TypedMultipleChoiceField(
                choices=[(str(index), label) for index, (_, label) in enumerate(many)],
                initial=[str(index) for index, value in enumerate(values) if given and value in initial],
                coerce=lambda index: values[int(index)],
                widget=forms.CheckboxSelectMultiple,
                **{**common, "required": False},
            )
    if kind == "string" and (not given or (isinstance(initial, str) and initial == jsontext.storable(initial))):
        is_long = given and ("\n" in initial or len(initial) > 200)
        secret = forms.PasswordInput({"autocomplete": "off"}, render_value=True)
        widget = forms.Textarea({"rows": 4}) if is_long else secret if is_secret_name(name[-100:]) else None
        return TextField(initial=initial if given else "", strip=False, widget=widget, **common)
    is_number = kind in ("integer", "number") and not isinstance(initial, dict | list)
    shown = jsontext.storable(json.dumps(initial, indent=2, ensure_ascii=False)) if given else ""
    return (NumberField if is_number else JsonField)(initial=shown, **common)


class SchemaForm(forms.Form):
    def __init__(self, schema: Json, data: Any, values: Json | None = None, *, as_json: bool = False) -> None:
        """`values` are an earlier run's arguments, which take the place of the schema's defaults."""
        super().__init__(data)
        if data and BASIS in data:
            # The fields must be those that were shown, which went by the values in the other editor.
            with contextlib.suppress(ValueError, RecursionError):
                values = member(json.loads(data[BASIS]))
        self.basis = data.get(BASIS, "") if data else ""
        properties, required = member(schema, "properties"), schema.get("required")
        self._required = required if isinstance(required, list) else []
        self._schema, self._earlier = schema, values or {}
        self._is_first_run = values is None
        self.field_for: dict[str, str] = {}
        self._described: dict[str, Json] = {}
        self.fits_fields = len(properties) <= MOST_FIELDS and self._earlier.keys() <= properties.keys()
        self.as_json = as_json or not self.fits_fields
        if self.as_json:
            note = "Replace each [redacted] or cut value with the real one." if is_incomplete(values) else ""
            shown = jsontext.storable(json.dumps(self._earlier, indent=2, ensure_ascii=False))
            self.fields[WHOLE] = JsonField(label="As JSON", initial=shown, help_text=note)
            self.fields[WHOLE].widget.attrs["rows"] = 12
            return
        for index, (name, described) in enumerate(properties.items()):
            described = self._described[name] = _plain(member(described), schema)
            initial = self._earlier.get(name, described.get("default", _ABSENT))
            must_repeat = values is not None and name in values and is_incomplete(initial)
            self.field_for[name] = f"f{index}"
            self.fields[f"f{index}"] = _field(
                name,
                described,
                schema,
                _ABSENT if must_repeat and isinstance(initial, str) else initial,
                label=sanitise_name(described.get("title") or name),
                help_text=_ENTER_AGAIN if must_repeat else sanitise_text(described.get("description"), 500),
                required=must_repeat or (name in self._required and self._earlier.get(name, 1) not in (None, "")),
            )
            if described.get("default") is not None and isinstance(field := self.fields[f"f{index}"], JsonField):
                field.widget.attrs["placeholder"] = f"left empty: {sanitise_name(jsontext.dump(described['default']))}"

    def refuse_if_stale(self) -> bool:
        """Fields go by position, so after a change of schema, each unchanged argument's value moves to its new one."""
        fields = {digest_of(name, self._described[name]): field for name, field in self.field_for.items()}
        if (before := shown_before(self, {"schema": digest_of(self._schema), **fields})) is None:
            return False
        sent = self.data
        assert isinstance(sent, QueryDict)
        self.data = moved = sent.copy()
        for digest, field in fields.items():
            moved.setlist(field, sent.getlist(str(before.get(digest))))
        self.add_error(None, "This tool's arguments have just changed, so nothing was done. Check them again.")
        return True

    def switched(self, other_inputs: dict[str, Any]) -> SchemaForm:
        """Returns the same values in the other editor. A field that isn't valid keeps the text that was typed."""
        for field in self.errors:
            self.cleaned_data[field] = self.data.get(field) or _ABSENT
        values = self.values()
        for name, field in self.field_for.items():
            if not self.data.get(field) and is_incomplete(self._earlier.get(name)):
                values[name] = self._earlier[name]
        form = SchemaForm(self._schema, None, values, as_json=not self.as_json)
        form.initial, form.basis = other_inputs, json.dumps(values)
        # Nothing was sent for the new form, so this only gives its page what to send back.
        form.refuse_if_stale()
        return form

    def clean(self) -> None:
        if not isinstance(self.cleaned_data.get(WHOLE, {}), dict):
            self.add_error(WHOLE, 'Give an object, such as {"name": "value"}.')

    def values(self) -> Json:
        if self.as_json:
            return dict(self.cleaned_data[WHOLE])
        values = {
            name: self._value(name, self.fields[key], self.cleaned_data[key]) for name, key in self.field_for.items()
        }
        return {name: value for name, value in values.items() if value is not _ABSENT}

    def _value(self, name: str, field: forms.Field, value: Any) -> Any:
        described, earlier = self._described[name], self._earlier.get(name, _ABSENT)
        default = described.get("default", _ABSENT)
        if value is _ABSENT:
            return None if earlier is None else _ABSENT
        if value in ("", []) and not isinstance(field, JsonField | ChoiceField):
            # Leaving out a value that was cleared would bring the tool's default back.
            was_cleared = field.initial and (value == [] or _may_be_empty(described))
            is_needed = value == [] and name in self._required
            return value if was_cleared or is_needed else earlier if earlier in (None, "", []) else _ABSENT
        # A run that left an argument to its default is repeated as it was.
        is_left = earlier is _ABSENT and not self._is_first_run and name not in self._required
        return _ABSENT if is_left and _same(value, default) else value


def _may_be_empty(text: Json) -> bool:
    """Returns False for a text that, once cleared, is better left out."""
    default = text.get("default", "")
    return bool(default) or (default is not None and text.keys().isdisjoint(("format", "minLength", "pattern")))
