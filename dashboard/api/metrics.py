"""The Prometheus endpoint."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from ninja.errors import AuthenticationError, Throttled
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from dashboard.api.base import TokenAuth, api
from tasks_bridge.health.prometheus import Figures


@login_not_required
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """Serves the metrics to a holder of an API token, at the path where Prometheus looks by default."""
    try:
        actor = TokenAuth()(request)
    except Throttled as error:
        return api.on_exception(request, error)
    if actor is None:
        return api.on_exception(request, AuthenticationError())
    return HttpResponse(generate_latest(Figures(actor.allowed)), content_type=CONTENT_TYPE_PLAIN_0_0_4)
