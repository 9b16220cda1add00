"""What a released version stored, as tests/released/make.py archived it."""

import json
import tarfile
from types import SimpleNamespace

from tests.support.processes import ROOT


def start_released(start_tasklens, name, folder):
    """Returns a Tasklens that runs on the archive's data folder, and its ended tasks as that release gave them."""
    with tarfile.open(ROOT / f"tests/released/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    expected = json.loads((folder / "expected.json").read_text())
    holder = SimpleNamespace(token=expected["token"], key=expected["key"], agent_name=expected["tasks"][0]["agent"])
    return start_tasklens(env={"TASKLENS_DATA_DIR": str(folder / "data")}, sibling=holder), expected["tasks"]


def files_with(folder, text):
    return [p.name for p in folder.rglob("*") if p.is_file() and text.lower().encode() in p.read_bytes().lower()]
