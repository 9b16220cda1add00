"""Small pieces of HTML that many templates use."""

from datetime import datetime
from functools import cache, lru_cache
from urllib.parse import urlencode

from django import template
from django.conf import settings
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from dashboard.display.json_tree import json_tree
from tasks_bridge.attention import explanations
from tasks_bridge.common import formatting
from tasks_bridge.models import Task
from tasks_bridge.protocol import versions
from tasks_bridge.search.syntax import quote

register = template.Library()
register.filter("json_tree", json_tree)
register.filter("quoted", quote)
register.filter("why_not_cancellable", explanations.why_not_cancellable)

_WENT_WELL = ("done", "confirmed", "started", "returned")
_NEUTRAL = ("dry_run", "requested", "acknowledged", "too_late", "already_requested", "input_required")
_STATE_ICONS = {
    "working": "working",
    "input_required": "question",
    "succeeded": "check",
    "completed": "check",
    "tool_error": "alert",
    "failed": "cross",
    "cancelled": "stop",
    "lost": "lost",
}


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("icons.svg"), name)


@register.simple_tag
@lru_cache(maxsize=256)
def state_icon(word: str) -> SafeString:
    tone = word if word in _STATE_ICONS else "other"
    return format_html('<span class="ink {}">{}</span>', tone, icon(_STATE_ICONS.get(word, "dots")))


@register.filter
def words(identifier: str) -> str:
    return identifier.replace("_", " ")


@register.simple_tag
@lru_cache(maxsize=256)
def badge(word: str) -> SafeString:
    """A status or an outcome. A status that we don't know is shown as the server spelled it."""
    if word in _STATE_ICONS:
        return format_html(
            '<span class="badge {}">{}{}</span>', word, icon(_STATE_ICONS[word]), words(word).capitalize()
        )
    return format_html('<span class="badge other">{}<bdi>{}</bdi></span>', icon("dots"), word or "Not read yet")


@register.simple_tag
@lru_cache(maxsize=256)
def result_badge(result: str) -> SafeString:
    level = (
        "good" if result in _WENT_WELL else "info" if result in _NEUTRAL else "bad" if result == "denied" else "warn"
    )
    return format_html('<span class="badge level-{}">{}{}</span>', level, icon(level), words(result))


@register.simple_tag
def task_badge(task: Task) -> SafeString:
    return badge(task.outcome or task.status)


@register.simple_tag
def time_of(at: datetime | None, style: str = "ago") -> SafeString:
    """static/js/time.js fills it in: as "ago", "since" (a ticking length), "local", "clock", "minute" or "day"."""
    if at is None:
        return SafeString("never")
    exact = at.isoformat("T", "milliseconds")[:23]
    title = exact.replace("T", " ")
    return SafeString(
        f'<time datetime="{exact}Z" title="{title} UTC" data-show="{style}" hx-morph-skip-children></time>'
    )


@register.simple_tag
def duration_of(task: Task, at_most: str = "≤ ") -> SafeString:
    if task.ended_at is None:
        return time_of(task.created_at, "since")
    return format_html("{}{}", at_most * task.duration_is_upper_bound, span(task.duration))


@register.filter
def span(seconds: float | None, is_upper_bound: bool = False) -> str:
    return "–" if seconds is None else formatting.span(seconds, is_upper_bound)


@register.filter
def is_answerable(task: Task) -> bool:
    return task.is_live and task.status == "input_required" and versions.lets_others_answer(task.protocol)


@register.filter
def sentences(task: Task) -> list[explanations.Sentence]:
    return explanations.attention_sentences(task.evidence or {}, task.status)


@register.simple_tag
def sentence(said: explanations.Sentence) -> SafeString:
    since = format_html(" {}", time_of(said.since, "since")) if said.since else ""
    return format_html("{}{}{}", said.before, since, said.after)


@register.simple_tag
def tasks_url(*terms: str, **fields: object) -> str:
    query = " ".join(
        [*filter(None, terms), *(f"{name}:{quote(str(value))}" for name, value in fields.items() if value)]
    )
    return f"/tasks?{urlencode({'q': query})}" if query else "/tasks"


@register.simple_tag
def disabled_if(why: str) -> SafeString:
    """Unlike `disabled`, this leaves the button able to say why, by hover, focus or touch."""
    return format_html('aria-disabled="true" title="{}"', why) if why else SafeString("")


@register.simple_tag
def sign_in_options() -> dict[str, bool]:
    return {"single_sign_on": bool(settings.OIDC_APPS), "demo": settings.DEMO}


@register.simple_tag
def server_clock() -> int:
    return int(timezone.now().timestamp() * 1000)
