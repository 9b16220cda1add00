"""Migrating takes seconds, so each kind of store is migrated once, and then copied."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache

from tests.support.processes import PEERS_CACHE, ROOT


def migrate(folder, **env):
    env = {**os.environ, "TASKLENS_DATA_DIR": str(folder), "DJANGO_SETTINGS_MODULE": "dashboard.settings", **env}
    subprocess.run([sys.executable, "manage.py", "migrate", "-v0", "--skip-checks"], env=env, cwd=ROOT, check=True)


def made_once(name, make):
    """The folder that `make` filled, for as long as the migrations and the pins stay the same."""
    sources = [ROOT / "constraints.txt", *sorted(ROOT.glob("*/migrations/*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources) + sys.version.encode()).hexdigest()
    (folder := PEERS_CACHE / "empty-stores").mkdir(parents=True, exist_ok=True)
    made, draft = folder / f"{name}-{digest[:16]}", folder / "draft"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not made.exists():
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            draft.rename(made)
    return made


@cache
def empty_sqlite():
    return made_once("sqlite", lambda folder: migrate(folder, DATABASE_URL="")) / "tasklens.sqlite3"
