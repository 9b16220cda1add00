"""Checks a value against a server's JSON Schema, which is as untrusted as anything else that it sends."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

lazy import jsonschema
lazy import referencing
lazy from jsonschema.exceptions import best_match

from tasks_bridge.protocol.jsontext import Json, dump

_MAX_STEPS = 50_000
# These keywords are left to the server, because a regular expression can be made to run for ever.
_SKIPPED = ("pattern", "patternProperties", "unevaluatedProperties")
_RULES = {
    "minimum": "be {} or more",
    "maximum": "be {} or less",
    "exclusiveMinimum": "be more than {}",
    "exclusiveMaximum": "be less than {}",
    "multipleOf": "be a multiple of {}",
    "minLength": "have {} or more characters",
    "maxLength": "have {} characters at most",
    "minItems": "have {} or more items",
    "maxItems": "have {} items at most",
    "uniqueItems": "have no item twice",
    "enum": "be one of: {}",
    "const": "be {}",
}
_KINDS = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "email": "an e-mail address, such as name@example.com",
    "date": "a date, such as 2027-01-31",
    "date-time": "a date and time, such as 2027-01-31T14:30:00Z",
    "uri": "a full address, such as https://example.com",
}
# These are the formats that an elicitation may use. A check returns something false, or raises ValueError.
_FORMAT_CHECKS: dict[str, Callable[[str], object]] = {
    "email": re.compile(r"[^@\s]+@[^@\s]+").fullmatch,
    "date": lambda text: date.fromisoformat(text).isoformat() == text,
    "date-time": lambda text: text[10:11] and datetime.fromisoformat(text.upper()),
    "uri": re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S*").fullmatch,
}


def _format_checker() -> jsonschema.FormatChecker:
    checker = jsonschema.FormatChecker(())
    for name, check in _FORMAT_CHECKS.items():
        checker.checks(name, ValueError)(partial(_is_formatted, check))
    return checker


def _is_formatted(check: Callable[[str], object], value: object) -> bool:
    return not isinstance(value, str) or bool(check(value))


class _TooCostly(Exception):
    pass


def problem_with(value: Any, schema: Json) -> tuple[str, str] | None:
    """Returns the top-level property at fault, if any, and what is wrong. An unusable schema accepts anything."""
    steps = 0

    def counted(name: str, check: Callable[..., Any]) -> Callable[..., Any]:
        def step(validator: Any, argument: Any, instance: Any, parent: Json) -> Any:
            nonlocal steps
            steps += 1
            if steps > _MAX_STEPS:
                raise _TooCostly
            skipped = name in _SKIPPED or (name == "additionalProperties" and "patternProperties" in parent)
            return None if skipped else check(validator, argument, instance, parent)

        return step

    base = jsonschema.Draft202012Validator
    validator = jsonschema.validators.extend(
        base, {name: counted(name, check) for name, check in base.VALIDATORS.items()}
    )  # type: ignore[no-untyped-call]
    try:
        # An empty registry keeps jsonschema from fetching a remote $ref.
        checking = validator(
            _without_dialects(schema), registry=referencing.Registry(), format_checker=_format_checker()
        )
        error = best_match(checking.iter_errors(value))
    except Exception:
        return None
    return error and (str(error.absolute_path[0]) if error.absolute_path else "", _describe(error))


def _without_dialects(schema: Any) -> Any:
    """Removes `$schema`, which would make jsonschema switch to a validator without our limits."""
    if isinstance(schema, dict):
        return {key: _without_dialects(value) for key, value in schema.items() if key != "$schema"}
    return [_without_dialects(item) for item in schema] if isinstance(schema, list) else schema


def _place(path: Sequence[str | int]) -> str:
    """Names a value from the inside out, as in "name in item 2 of rows". People count from one."""
    words = [f"item {step + 1} of" if isinstance(step, int) else f"{step} in" for step in reversed(path)]
    if path and isinstance(path[-1], int):
        words[0] = words[0].capitalize()
    return " ".join(words).rpartition(" ")[0] or "The input"


def _describe(error: jsonschema.ValidationError) -> str:
    """The library's own message quotes the value, which may be a secret."""
    name, rule, limit = _place(error.absolute_path), str(error.validator), error.validator_value
    if rule in ("required", "additionalProperties"):
        return f"{name}: {error.message[:300]}"
    options = limit if isinstance(limit, list) else [limit]
    if rule in ("type", "format"):
        return f"{name} must be {' or '.join(_KINDS.get(str(each), str(each)) for each in options)[:300]}."
    words = ", ".join(each if isinstance(each, str) else dump(each) for each in options)[:300]
    return f"{name} must {_RULES.get(rule, 'have the form that the server describes').format(words)}."
