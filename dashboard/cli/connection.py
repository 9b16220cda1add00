"""Calls the API: a running Tasklens's, or this installation's own, inside this process."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import click
lazy import httpx2
lazy from django.conf import settings
lazy from django.core.handlers.wsgi import WSGIHandler

from dashboard.cli.setup import demo_option, importing, prepare_database, with_django
from dashboard.config.installation import own_url
from tasks_bridge import DEFAULT_URL
lazy from dashboard.accounts.actors import COMMAND_LINE, LOCAL_ACTOR
lazy from dashboard.cli.output import printable

WHERE = f"""With TASKLENS_TOKEN set, they work on the Tasklens at TASKLENS_URL ({DEFAULT_URL} by default).
With neither set, they work on this machine's data."""
_MAKE_ONE = "make one where Tasklens runs, with `tasklens token create cli --role admin`."


class Api:
    def __init__(self, client: Any, *, is_local: bool = False) -> None:
        self._client, self.is_local = client, is_local

    @contextlib.contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[Any]:
        place = self._client.base_url.copy_with(path="/", userinfo=b"")
        try:
            with self._client.stream(method, f"/api/v1{path}", **options) as response:
                is_json = response.headers.get("content-type", "").startswith("application/json")
                is_ours = is_json or response.status_code == 204 or "content-disposition" in response.headers
                if not (response.is_success and is_ours):
                    response.read()
                    detail = response.json().get("detail") if is_json else None
                    if response.status_code == 401 and detail:
                        detail = f"TASKLENS_TOKEN is wrong, expired or revoked: {_MAKE_ONE}"
                    unexpected_reply = (
                        f"{place} answers HTTP {response.status_code}, and not as Tasklens does. Check TASKLENS_URL."
                    )
                    raise click.ClickException(printable(str(detail or unexpected_reply)))
                yield response
        except UnicodeEncodeError:
            raise click.ClickException("An argument isn't valid text.") from None
        except httpx2.HTTPError as error:
            raise click.ClickException(f"The connection to Tasklens at {place} failed: {error}") from None

    def call(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as response:
            return response.read() and response.json()

    def get(self, path: str, **parameters: Any) -> Any:
        return self.call("GET", path, params=parameters)

    def post(self, path: str, **body: Any) -> Any:
        return self.call("POST", path, json=body)

    def warnings(self, kind: str = "") -> list[str]:
        """Returns the reasons why the API's data may be out of date."""
        stale = (warning for warning in self.get("/system")["warnings"] if warning["kind"] != "disk")
        return [warning["words"] for warning in stale if kind in ("", warning["kind"])]


def with_api(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command an Api as its first argument."""

    @demo_option()
    @wraps(command)
    def run(**arguments: Any) -> None:
        url, token = (os.environ.get(f"TASKLENS_{name}", "").strip() for name in ("URL", "TOKEN"))
        if not (url or token):
            return with_django(lambda: command(Api(_local_client(), is_local=True), **arguments))()
        if not (token.isascii() and token.isprintable() and token):
            raise click.ClickException(f"TASKLENS_URL needs a TASKLENS_TOKEN. Unset it, or {_MAKE_ONE}")
        try:
            headers = {"Authorization": f"Bearer {token}"}
            # A proxy can't reach this machine's loopback.
            direct = dict.fromkeys(f"all://{host}" for host in ("localhost", "127.0.0.1", "[::1]"))
            timeout = httpx2.Timeout(600, connect=5)
            client = httpx2.Client(base_url=url or DEFAULT_URL, headers=headers, timeout=timeout, mounts=direct)
        except httpx2.InvalidURL:
            client = None
        if client is None or client.base_url.scheme not in ("http", "https"):
            raise click.ClickException(f"TASKLENS_URL must look like {DEFAULT_URL}.")
        with client:
            command(Api(client), **arguments)

    return run


def _local_client() -> Any:
    # Actions wake the workers through the Celery app.
    import dashboard.celery  # noqa: F401

    prepare_database()
    with importing():
        handler = WSGIHandler()
        importlib.import_module(settings.ROOT_URLCONF)

    def application(environ: dict[str, Any], start_response: Any) -> Any:
        return handler({**environ, LOCAL_ACTOR: COMMAND_LINE}, start_response)

    settings.ALLOWED_HOSTS = ["*"]
    return httpx2.Client(base_url=own_url(), transport=httpx2.WSGITransport(application))
