"""Reads the environment. A bad value stops the start with a message that names it."""

import contextlib
import os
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


def secret_key(folder: Path) -> str:
    if given := text("TASKLENS_SECRET_KEY"):
        if len(given) < SHORTEST_SECRET:
            raise ImproperlyConfigured(f"TASKLENS_SECRET_KEY must have {SHORTEST_SECRET} characters or more.")
        return given
    path = folder / "secret.key"
    if not path.exists():
        draft = folder / f"secret.{os.getpid()}"
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(48))
            file.flush()
            os.fsync(file.fileno())
        # A link fails if the name exists, so two first starts agree on one secret.
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_text().strip()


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
