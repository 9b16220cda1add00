"""Checks a value against a server's JSON Schema, which is as untrusted as anything else that it sends."""

from collections.abc import Callable
from typing import Any

import jsonschema
import referencing
from jsonschema.exceptions import best_match

from tasks_bridge.protocol.jsontext import Json

_MAX_STEPS = 50_000
# These keywords are left to the server, because a regular expression can be made to run for ever.
_SKIPPED = ("pattern", "patternProperties", "unevaluatedProperties")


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
        error = best_match(validator(_without_dialects(schema), registry=referencing.Registry()).iter_errors(value))
    except Exception:
        return None
    return error and (str(error.absolute_path[0]) if error.absolute_path else "", _describe(error))


def _without_dialects(schema: Any) -> Any:
    """Removes `$schema`, which would make jsonschema switch to a validator without our limits."""
    if isinstance(schema, dict):
        return {key: _without_dialects(value) for key, value in schema.items() if key != "$schema"}
    return [_without_dialects(item) for item in schema] if isinstance(schema, list) else schema


def _describe(error: jsonschema.ValidationError) -> str:
    # The library's own message quotes the value, which may be a secret.
    rule = (
        error.message
        if error.validator in ("required", "additionalProperties")
        else f"must meet {error.validator}: {error.validator_value}"
    )
    return f"{'.'.join(map(str, error.absolute_path)) or 'The input'}: {rule[:300]}"
