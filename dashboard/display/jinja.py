"""Jinja, for the few templates that are rendered hundreds of times a second. Django's engine is much slower."""

from functools import cache
from typing import Any

import jinja2
from django.conf import settings
from django.utils.text import capfirst

from dashboard.templatetags import display
from tasks_bridge.attention.explanations import why_not_cancellable

_CLIPPED_AT = 200
_TAGS = "icon state_icon words task_badge time_of duration_of is_answerable sentences sentence disabled_if"


def _clipped(text: str) -> str:
    return text if len(text) <= _CLIPPED_AT else text[: _CLIPPED_AT - 1] + "…"


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(settings.TEMPLATE_DIR),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
)
_environment.globals = {name: getattr(display, name) for name in _TAGS.split()}
_environment.globals.update(clipped=_clipped, capfirst=capfirst, why_not_cancellable=why_not_cancellable)


@cache
def macros(template: str) -> Any:
    """Calling one spares making a context each time."""
    return _environment.get_template(template).module
