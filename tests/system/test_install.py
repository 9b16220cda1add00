"""Installed into a clean environment, far from the checkout, Tasklens has all that it needs."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.agent import http_client
from tests.support.processes import ROOT, Process, free_port, need

pytestmark = pytest.mark.one_store
UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def as_wheel(source):
    run(*UV, "build", "--wheel", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    git = [need("git"), "-C", source, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for step in ("init -q", "add .", "commit -q --no-gpg-sign -m source"):
        run(*git, *step.split())
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    run(*UV, "venv", "--no-project", "--python", sys.executable, folder := tmp_path_factory.mktemp("venv"))
    return folder


@pytest.mark.xdist_group("install")
@pytest.mark.parametrize("packed", [as_wheel, as_git_url])
def test_up_serves_its_pages_and_static_files(packed, tmp_path, venv):
    source, port = tmp_path / "source", free_port()
    source.mkdir()
    # Just what the image is built from.
    for line in re.findall(r"^COPY (?!--)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        for name in line.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    shutil.copy(ROOT / ".gitignore", source)
    run(*UV, "pip", "uninstall", "--python", venv, "tasklens")
    run(*UV, "pip", "install", "--python", venv, "-c", ROOT / "constraints.txt", packed(source), cwd=tmp_path)
    shutil.rmtree(source)

    env = {"TASKLENS_DATA_DIR": str(tmp_path / "data"), "PYTHONPATH": os.devnull}
    process = Process([venv / "bin/tasklens", "up", "--port", port], tmp_path / "log", env, cwd=tmp_path)
    try:
        link = process.wait_for(lambda: re.search(r"http\S+/login/\S+", process.output), 120)[0]
        browser = http_client(base_url=f"http://127.0.0.1:{port}", follow_redirects=True)
        pages = [browser.get(url).raise_for_status().text for url in (link, "/tasks", "/system", "/api/v1/docs")]
        assets = set(re.findall(r'"(/static/[^"#]+)', "".join(pages)))
        assert "Poll lag" in pages[2] and len(assets) > 10
        assert {browser.get(asset).status_code for asset in assets} == {200}
    finally:
        process.stop()
