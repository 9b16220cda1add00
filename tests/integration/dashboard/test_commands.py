import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.services import Redis

pytestmark = pytest.mark.one_store


def test_token_create_prints_only_the_token(lens):
    done = lens.run("token", "create", "script", "--role", "operator")
    assert (len(done.stdout.split()), done.stderr) == (1, "")
    operator = lens.client(done.stdout.strip())
    assert operator.get("/tasks").is_success
    assert operator.post("/agents", json={"name": "nope"}).status_code == 403


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "address already in use"),
        ({"TASKLENS_SECRET_KEY": "short"}, "TASKLENS_SECRET_KEY"),
        ({"TASKLENS_PUBLIC_URL": "example.com"}, "TASKLENS_PUBLIC_URL"),
        ({"DATABASE_URL": "mysql://localhost/x"}, "DATABASE_URL"),
        ({"DATABASE_URL": "postgres://me:pa/ss@localhost/x"}, "percent-encoded"),
        ({"DATABASE_URL": "postgres://localhost"}, "DATABASE_URL"),
        ({"REDIS_URL": "localhost"}, "REDIS_URL"),
        ({"REDIS_URL": "redis://localhost/zero"}, "REDIS_URL"),
        ({"TASKLENS_PUBLIC_URL": "https://example.com:port"}, "TASKLENS_PUBLIC_URL"),
        ({"TASKLENS_PUBLC_URL": "https://example.com"}, "Did you mean TASKLENS_PUBLIC_URL?"),
        ({"TASKLENS_ALLOWED_HOSTS": "example.com:8000"}, "TASKLENS_ALLOWED_HOSTS"),
        ({"TASKLENS_TRUSTED_PROXIES": "nginx"}, "TASKLENS_TRUSTED_PROXIES"),
        ({"TASKLENS_LOG_FORMAT": "xml"}, "TASKLENS_LOG_FORMAT must be plain or json"),
        ({"TASKLENS_DRAIN_SECONDS": "30s"}, "TASKLENS_DRAIN_SECONDS"),
        ({"TASKLENS_SECRET_KEY_FILE": "no-such-file"}, "TASKLENS_SECRET_KEY_FILE"),
    ],
)
@pytest.mark.slow
def test_a_start_that_cannot_work_says_why_in_one_line(lens, env, words):
    done = lens.run("up", "--port", str(lens.port), env=env, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert words in done.stderr


@pytest.mark.slow
def test_a_redis_that_refuses_us_stops_the_start(lens, tmp_path):
    redis = Redis(tmp_path, "--requirepass", "right")
    done = lens.run("worker", env={"REDIS_URL": redis.url.replace("//", "//:planted@")}, check=False, timeout=60)
    redis.stop()
    assert "REDIS_URL doesn't work" in done.stderr and "planted" not in done.stderr


@pytest.mark.slow
def test_a_setting_can_come_from_a_file_and_a_platforms_own_names_are_ignored(lens, tmp_path):
    (saved := tmp_path / "key").write_text((lens.data / "secret.key").read_text() + "\r\n", encoding="utf-8-sig")
    env = {"TASKLENS_SECRET_KEY_FILE": str(saved), "TASKLENS_PORT": "tcp://", "TASKLENS_SERVICE_HOST": "x"}
    assert "intact" in lens.run("audit", "verify", env=env).stdout


@pytest.mark.slow
def test_a_wrong_secret_key_is_refused_and_destroys_nothing(lens):
    done = lens.run("up", "--port", "0", env={"TASKLENS_SECRET_KEY": "x" * 40}, check=False, timeout=60)
    assert "another secret key" in done.stderr
    assert lens.run("token", "create", "after").stdout


@pytest.mark.slow
def test_manage_py_works_and_migrations_are_complete(tmp_path):
    env = {**os.environ, "TASKLENS_DATA_DIR": str(tmp_path), "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    for command in ("check --fail-level WARNING", "migrate", "makemigrations --check --dry-run"):
        done = subprocess.run(
            [sys.executable, "manage.py", *command.split()], cwd=ROOT, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
