"""The Dockerfile, built and run by buildah. Debian with conda-forge's Python stands in for the base image."""

import contextlib
import os
import re
import subprocess

import psutil
import pytest

from tests.support.agent import NEW, Agent, http_client
from tests.support.image_parts import debian, python_for_usr_local, wheels
from tests.support.processes import ROOT, Process, eventually, free_port, need, output_of

pytestmark = [pytest.mark.one_store, pytest.mark.long, pytest.mark.timeout(900)]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def buildah_in(folder, driver):
    return [need("buildah"), "--storage-driver", driver, "--root", folder / "images", "--runroot", folder / "run"]


def overlays_work(folder):
    """In many containers they don't, and buildah must copy the whole tree at each step."""
    return subprocess.run([*buildah_in(folder, "overlay"), "containers"], capture_output=True).returncode == 0


@pytest.fixture
def buildah(tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    command = buildah_in(tmp_path, "overlay" if overlays_work(tmp_path / "trial") else "vfs")
    yield command
    output_of(*command, "rm", "--all")
    output_of(*command, "rmi", "--all", "--force")


def test_the_image_runs_tasklens_and_a_sidecar_as_its_own_user(buildah, tmp_path, scripted):
    base = output_of(*buildah, "from", "scratch")
    # `buildah add` takes several times as long as a copy.
    root = output_of(*buildah, "mount", base)
    output_of("cp", "-a", f"{debian()}/.", root)
    output_of("cp", "-a", f"{python_for_usr_local()}/.", f"{root}/usr/local")
    path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    output_of(*buildah, "config", "--env", path, "--env", "PIP_NO_INDEX=1", "--env", "PIP_FIND_LINKS=/wheels", base)
    output_of(*buildah, "commit", "--rm", base, re.match(r"FROM (\S+)", DOCKERFILE)[1])
    volume = f"{wheels()}:/wheels:ro"
    output_of(*buildah, "build", "--pull-never", "--format", "docker", "-v", volume, "-t", "tasklens", ROOT)
    container, server = output_of(*buildah, "from", "tasklens"), scripted(NEW)
    port, sidecar_port = free_port(), free_port()
    run, url = [*buildah, "run"], f"http://127.0.0.1:{port}"
    assert output_of(*run, container, "id", "-u") == "10001"

    started = [up := Process([*run, container, "tasklens", "up", "--port", port], tmp_path / "up.log")]
    try:
        link = up.wait_for(lambda: re.search(r"http\S+/login/\S+", up.output), 120)[0]
        assert "Overview" in http_client(follow_redirects=True).get(link).text
        token = output_of(*run, container, "tasklens", "token", "create", "tests", "--role", "admin")
        api = http_client(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"})
        key = api.post("/agents", json={"name": "jobs"}).json()["key"]
        variables = ["--env", f"TASKLENS_URL={url}", "--env", f"TASKLENS_KEY={key}"]
        options = ["--server", "jobs", "--port", sidecar_port, "--upstream", f"http://127.0.0.1:{server.port}"]
        command = [*run, *variables, container, "tasklens", "sidecar", *options]
        started.append(sidecar := Process(command, tmp_path / "sidecar.log"))
        sidecar.wait_for_port(sidecar_port)
        server.finish(Agent(f"http://127.0.0.1:{sidecar_port}/mcp", NEW).start("job"))
        eventually(lambda: api.get("/tasks?q=outcome:succeeded source:sidecar").json()["items"])
        assert "ERROR" not in up.output + sidecar.output
    finally:
        # buildah puts the container's processes in a session of their own.
        for process in [each for one in started if one.popen.poll() is None for each in one.family]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
