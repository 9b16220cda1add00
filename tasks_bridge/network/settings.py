"""Reads what the environment says of the network: proxies, certificate authorities and allowed addresses."""

import contextlib
import ipaddress
import os
import ssl
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import certifi
from yarl import URL

from tasks_bridge.common.paths import data_folder

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_ALLOWED = "TASKLENS_ALLOWED_LINK_LOCAL"
_LOOPBACK = ("localhost", "127.0.0.0/8", "127.0.0.1", "::1")
# Cloud machines and containers hand out their own credentials here.
_METADATA = {*map(ipaddress.ip_address, ("169.254.169.254", "169.254.170.2", "169.254.170.23", "fd00:ec2::254"))}


def address_in(host: str) -> Address | None:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.partition("%")[0])
        return getattr(address, "ipv4_mapped", None) or address
    return None


def is_loopback(host: str) -> bool:
    if address := address_in(host):
        return address.is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2].lower() == "localhost"


def is_barred(address: Address) -> bool:
    return address in _METADATA or (address.is_link_local and address not in allowed_link_local())


def is_metadata(address: Address) -> bool:
    return address in _METADATA


@cache
def allowed_link_local() -> frozenset[Address]:
    allowed = set()
    for given in os.environ.get(_ALLOWED, "").replace(",", " ").split():
        if (address := address_in(given)) is None:
            raise ValueError(f"{_ALLOWED} takes single addresses, such as 169.254.1.2, not {given}.")
        if address in _METADATA:
            raise ValueError(f"{_ALLOWED} can't have {given}, where a cloud hands out this machine's credentials.")
        allowed.add(address)
    return frozenset(allowed)


@cache
def proxies() -> dict[str, URL]:
    """Returns the proxy for each scheme that has one. The message leaves a bad value out: it may hold a password."""
    found = {}
    for scheme, given in getproxies_environment().items():
        if scheme in ("http", "https"):
            with contextlib.suppress(ValueError):
                found[scheme] = URL(given.strip() if "://" in given else f"http://{given.strip()}")
            if not (scheme in found and found[scheme].scheme in ("http", "https") and found[scheme].host):
                raise ValueError(f"{scheme.upper()}_PROXY must look like http://proxy.example.com:3128.")
    return found


@lru_cache(maxsize=1024)
def proxy_for(scheme: str, host: str, port: int | None) -> URL | None:
    return None if _skips_proxy(host, port) else proxies().get(scheme)


def proxy_for_socket(socket_url: str) -> str | Literal[True] | None:
    """True leaves it to `websockets`, which can also use a SOCKS proxy, and reads the system's settings."""
    url = urlsplit(socket_url)
    if _skips_proxy(url.hostname or "", url.port):
        return None
    with contextlib.suppress(ValueError):
        if known := proxies():
            return str(known.get(url.scheme.replace("ws", "http"), "")) or None
    return True


def _exempt() -> list[str]:
    return [entry.removeprefix("*.") for entry in getproxies_environment().get("no", "").replace(",", " ").split()]


def _skips_proxy(host: str, port: int | None) -> bool:
    """Python reads names and ports in NO_PROXY. Clusters also list networks, and some write `*.example.com`."""
    entries = _exempt()
    if "*" in entries or is_loopback(host):
        return True
    if address := address_in(host):
        for entry in entries:
            with contextlib.suppress(ValueError):
                if address in ipaddress.ip_network(entry.strip("[]"), strict=False):
                    return True
    return bool(proxy_bypass_environment(f"{host}:{port}", {"no": ",".join(entries)}))


def check() -> None:
    """Raises ValueError if a setting is wrong, and has the libraries that ignore SSL_CERT_FILE use it too."""
    allowed_link_local()
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError as error:
            why = "it has no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise ValueError(f"SSL_CERT_FILE can't be used: {why}.") from None
        # Alerts, single sign-on and traces go through requests.
        os.environ["REQUESTS_CA_BUNDLE"] = str(_with_public_authorities(Path(path)))
    if proxies() or "all" in getproxies_environment():
        # Those libraries would send loopback to the proxy, and don't know `*.`. The lower-case name wins.
        exempt = dict.fromkeys([*_exempt(), *_LOOPBACK])
        os.environ["no_proxy"] = "*" if "*" in exempt else ",".join(exempt)


def _with_public_authorities(path: Path) -> Path:
    """requests takes one file, and a company's own authority alone would cut us off from Slack or PagerDuty."""
    joined = data_folder(os.environ.get("TASKLENS_DATA_DIR", "").strip()) / "authorities.pem"
    public = Path(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())
    if public in (path, joined):
        return public
    try:
        joined.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = joined.with_suffix(f".{os.getpid()}")
        draft.write_bytes(b"\n".join(each.read_bytes() for each in (public, path)))
        return draft.replace(joined)
    except OSError:
        return joined if joined.exists() else path
