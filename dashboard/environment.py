"""Reads the environment. A bad value stops the start with a message that names it."""

import contextlib
import os
import re
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
import platformdirs
from django.core.exceptions import ImproperlyConfigured

SHORTEST_SECRET = 32


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def is_demo() -> bool:
    return text("TASKLENS_DEMO") == "1"


def data_dir() -> Path:
    base = Path(text("TASKLENS_DATA_DIR") or platformdirs.user_data_dir("tasklens", appauthor=False))
    base = base.expanduser().resolve()
    folder = base / "demo" if is_demo() else base
    try:
        base.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"TASKLENS_DATA_DIR: can't use {folder}: {error.strerror}.") from None
    return folder


def secret_key_path(folder: Path) -> Path | None:
    return None if text("TASKLENS_SECRET_KEY") else folder / "secret.key"


def secret_keys(path: Path | None) -> list[str]:
    """The present key, then any older ones that stored values may still need."""
    if path is None:
        if len(given := text("TASKLENS_SECRET_KEY")) < SHORTEST_SECRET:
            raise ImproperlyConfigured(f"TASKLENS_SECRET_KEY must have {SHORTEST_SECRET} characters or more.")
        return [given, *text("TASKLENS_OLD_SECRET_KEYS").split()]
    if not path.exists():
        draft = write_secrets(path, [new_secret()])
        # A link fails if the name exists, so two first starts agree on one secret.
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft)
        draft.unlink()
    if keys := path.read_text(encoding="utf-8-sig").split():
        return keys
    raise ImproperlyConfigured(f"{path} is empty. Restore it from a backup.")


def new_secret() -> str:
    return secrets.token_urlsafe(48)


def write_secrets(path: Path, keys: list[str]) -> Path:
    """Into a private file beside `path`, for the caller to move into place."""
    draft = path.with_suffix(f".{os.getpid()}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write("\n".join(keys))
        file.flush()
        os.fsync(file.fileno())
    return draft


def count(name: str, default: int) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", given := text(name, str(default))):
        raise ImproperlyConfigured(f"{name} must be a whole number above zero.")
    return int(given)


def oidc_apps() -> list[dict[str, Any]]:
    if is_demo() or not (issuer := text("TASKLENS_OIDC_ISSUER")):
        return []
    for name in ("TASKLENS_OIDC_CLIENT_ID", "TASKLENS_OIDC_ROLES"):
        if not text(name):
            raise ImproperlyConfigured(f"TASKLENS_OIDC_ISSUER needs {name} too.")
    if not re.match(r"https://.|http://(localhost|127\.0\.0\.1|\[::1\])([:/]|$)", issuer):
        raise ImproperlyConfigured("TASKLENS_OIDC_ISSUER must be an https URL, unless it is on this machine.")
    options = {
        "server_url": f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        "oauth_pkce_enabled": True,
        "scope": words("TASKLENS_OIDC_SCOPES") or ["openid", "profile", "email"],
    }
    client = {"client_id": text("TASKLENS_OIDC_CLIENT_ID"), "secret": text("TASKLENS_OIDC_CLIENT_SECRET")}
    return [{"provider_id": "sso", "name": "single sign-on", **client, "settings": options}]


def oidc_roles() -> list[tuple[str, str, list[str]]]:
    """Group, role and servers, from `ops=admin, billing team=operator:billing+ledger`."""
    grants = []
    for entry in filter(None, map(str.strip, text("TASKLENS_OIDC_ROLES").split(","))):
        grant = re.fullmatch(r"(.+?)\s*=\s*(viewer|operator|admin)(?::([\w.-]+(?:\+[\w.-]+)*))?", entry)
        if grant is None:
            raise ImproperlyConfigured(
                f"TASKLENS_OIDC_ROLES: write “{entry}” as GROUP=ROLE or GROUP=ROLE:SERVER+SERVER."
            )
        grants.append((grant[1], grant[2], grant[3].split("+") if grant[3] else []))
    return grants


def public_url() -> str:
    url = text("TASKLENS_PUBLIC_URL").rstrip("/")
    parts = urlsplit(url)
    if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.path or parts.query):
        raise ImproperlyConfigured("TASKLENS_PUBLIC_URL must look like https://tasklens.example.com, with no path.")
    return url


def redis_url() -> str:
    url = "" if is_demo() else text("REDIS_URL")
    if url and urlsplit(url).scheme not in ("redis", "rediss"):
        raise ImproperlyConfigured("REDIS_URL must look like redis://host:6379/0.")
    return url


def database(folder: Path) -> dict[str, Any]:
    url = "" if is_demo() else text("DATABASE_URL")
    if not url:
        # FULL, because the journal forgets an entry as soon as the database says that it has it.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=64000000"
        # Erased credentials and pruned payloads must not linger in free pages.
        pragmas += "; PRAGMA secure_delete=ON"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "tasklens.sqlite3", "OPTIONS": options}
    if urlsplit(url).scheme not in ("postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL must look like postgres://user:password@host:5432/name.")
    config: dict[str, Any] = environ.Env.db_url_config(url)
    pool = {"min_size": 1, "max_size": 20, "timeout": 5}
    return {
        **config,
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": {"connect_timeout": 3, **config.get("OPTIONS", {}), "pool": pool},
    }
