"""Settings for tests that run inside pytest's own process. They never touch a real data folder."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("TASKLENS_") or name in ("DATABASE_URL", "REDIS_URL")]:
    del os.environ[name]
os.environ["TASKLENS_DATA_DIR"] = tempfile.mkdtemp(prefix="tasklens-tests-")
atexit.register(shutil.rmtree, os.environ["TASKLENS_DATA_DIR"], ignore_errors=True)

from dashboard.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ALLOWED_HOSTS = ["testserver"]
