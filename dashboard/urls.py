from django.urls import path

from dashboard.api.urls import urls as api_urls
from dashboard.pages import health

urlpatterns = [
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("api/v1/", api_urls),
    path("x/<int:user_id>/<str:token>", health.ready, name="sign-in-link"),
    path("login", health.ready, name="account_login"),
]
