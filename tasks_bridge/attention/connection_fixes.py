"""Says what to do about a server that Tasklens can't connect to."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from tasks_bridge.models import Server
from tasks_bridge.network import http, settings


def _is_in_container() -> bool:
    """Docker and Podman each leave a file, and Kubernetes sets a variable."""
    has_mark = any(Path(mark).exists() for mark in ("/.dockerenv", "/run/.containerenv"))
    return has_mark or "KUBERNETES_SERVICE_HOST" in os.environ


def fix_for_proxy(server: Server) -> str:
    host = urlsplit(server.url).hostname
    return f"Check HTTPS_PROXY and HTTP_PROXY. If the server needs no proxy, add {host} to NO_PROXY."


def fix_for(server: Server) -> str:
    problem, host = server.problem, urlsplit(server.url).hostname or ""
    if problem.startswith(http.UNTRUSTED):
        if "expired" in problem or "not yet valid" in problem or "mismatch" in problem:
            return f"Give the server a certificate that is valid now, and for the name {host}."
        return f"If a private authority signed the certificate of {host}, set SSL_CERT_FILE to its file, and restart."
    if problem.startswith(http.NO_PROXY):
        return fix_for_proxy(server)
    if "TASKLENS_ALLOWED_LINK_LOCAL" in problem:
        return "Podman gives its host such an address. If you trust this one, add it to that setting, and restart."
    if problem.startswith(http.NO_CONNECTION) and settings.is_loopback(host) and _is_in_container():
        return (
            f"Tasklens runs in a container, where {host} is the container itself. For a server on the container's "
            "host, use host.docker.internal, and have the server listen on more than loopback."
        )
    return "Check that the server is running, and that Tasklens can reach its URL."
