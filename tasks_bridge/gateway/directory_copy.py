"""An encrypted copy of the gateway's directory, so that a node can restart while the database is unavailable."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from django.conf import settings

from tasks_bridge.storage import encryption

# A node that was off for longer may have missed a revocation, and waits for the database.
MAX_AGE = 600


def _path() -> Path:
    path: Path = settings.LAST_KNOWN_PATH
    return path


def _database() -> str:
    config = settings.DATABASES["default"]
    return encryption.hash_key(str([config.get(part) for part in ("HOST", "PORT", "NAME", "USER", "PASSWORD")]))


def save(known: Any) -> None:
    draft = _path().with_suffix(f".{os.getpid()}")
    try:
        draft.write_text(encryption.seal(json.dumps([_database(), known])))
        draft.replace(_path())
    except OSError:
        # Having no copy is safer than having an old one.
        for path in (draft, _path()):
            with contextlib.suppress(OSError):
                path.unlink()


def keep_alive() -> bool:
    """Marks the copy as current. Returns False if there is no copy."""
    with contextlib.suppress(OSError):
        os.utime(_path())
        return True
    return False


def load() -> Any:
    """Returns the copy, or None unless it is recent and from this database."""
    with contextlib.suppress(OSError, encryption.WrongSecret):
        database, known = json.loads(encryption.unseal(_path().read_text()))
        if database == _database() and time.time() - _path().stat().st_mtime < MAX_AGE:
            return known
    return None
