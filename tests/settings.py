"""Settings for tests that run inside pytest's own process. They never touch a real data folder."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("TASKLENS_") or name in ("DATABASE_URL", "REDIS_URL")]:
    del os.environ[name]
os.environ["TASKLENS_DATA_DIR"] = tempfile.mkdtemp(prefix="tasklens-tests-")
atexit.register(shutil.rmtree, os.environ["TASKLENS_DATA_DIR"], ignore_errors=True)

if os.environ.get("TEST_STORE") == "postgres":
    # pytest-xdist's workers inherit it.
    if "TEST_POSTGRES_URL" not in os.environ:
        from tests.support.services import Postgres

        _postgres = Postgres("-F")
        atexit.register(_postgres.close)
        os.environ["TEST_POSTGRES_URL"] = _postgres.url
    os.environ["DATABASE_URL"] = os.environ["TEST_POSTGRES_URL"]

from dashboard.settings import *  # noqa: E402, F403

# Tests choose the store of each Tasklens that they start.
os.environ.pop("DATABASE_URL", None)
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ALLOWED_HOSTS = ["testserver"]
