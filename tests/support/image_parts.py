"""What the image is built from. Debian with conda-forge's Python stands in for the base image."""

import hashlib
import os
import shutil
import tomllib

from tests.support.peers import python_with
from tests.support.processes import PEERS_CACHE, PYTHON_VERSION, ROOT, need, output_of

# buildah reads the whole tree several times.
_NOT_IN_SLIM_IMAGES = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man")


def _cached(name, make):
    folder = PEERS_CACHE / name
    if not folder.exists():
        make(draft := PEERS_CACHE / f"{name}-{os.getpid()}")
        draft.rename(folder)
    return folder


def debian():
    """A small tree of this machine's own release, from its own mirror."""
    targets = output_of(need("apt-get"), "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian")
    release, mirror = min(line.split() for line in targets.splitlines())

    def make(tree):
        # Syncing each file to disk would hold up the databases of other tests.
        env = {**os.environ, "DPKG_FORCE": "security-mac,downgrade,unsafe-io"}
        output_of(need("debootstrap"), "--variant=minbase", release, tree, mirror, env=env)
        for unused in _NOT_IN_SLIM_IMAGES:
            shutil.rmtree(tree / unused)

    return _cached(f"debian-minbase-{release}", make)


def python_for_usr_local():
    """Debian's own Python is too old."""

    def make(folder):
        create = [need("micromamba"), "create", "--yes", "--quiet", "-p", folder, "--relocate-prefix", "/usr/local"]
        output_of(*create, "-c", "conda-forge", f"python={PYTHON_VERSION}")

    return _cached(f"image-python-{PYTHON_VERSION}", make)


def wheels():
    project, pins = tomllib.loads((ROOT / "pyproject.toml").read_text()), ROOT / "constraints.txt"
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]

    def make(folder):
        download = [python_with("pip", "pip"), "-m", "pip", "download", "--only-binary=:all:"]
        output_of(*download, "--python-version", PYTHON_VERSION, "-c", pins, "-d", folder, *wanted)

    digest = hashlib.sha256(f"{PYTHON_VERSION} {wanted} {pins.read_text()}".encode()).hexdigest()
    return _cached(f"image-wheels-{digest[:16]}", make)
