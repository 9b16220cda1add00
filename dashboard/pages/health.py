"""These views answer liveness and readiness probes, which need no sign-in."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse

from tasks_bridge.models import Server
from tasks_bridge.storage.transactions import UNAVAILABLE


@login_not_required
def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok", content_type="text/plain")


@login_not_required
def ready(request: HttpRequest) -> HttpResponse:
    try:
        Server.objects.exists()
    except UNAVAILABLE:
        return HttpResponse("unavailable", status=503, content_type="text/plain")
    return alive(request)
