"""The source, docs and JSON of the installed packages, as text that holds no secret."""

import json
import random
import sys
import sysconfig
from pathlib import Path

from tasks_bridge.protocol.sanitising import sanitise

KINDS = {"Source lines": ("*.py", "*.js"), "Doc lines": ("METADATA", "*.md", "*.rst"), "JSON values": ("*.json",)}
LARGEST_FILE = 500_000


def files(kind, seed, most=None, folder=None):
    folder = Path(folder or sysconfig.get_path("purelib"))
    found = sorted(path for pattern in KINDS[kind] for path in folder.rglob(pattern))
    found = [path for path in found if path.is_file() and path.stat().st_size < LARGEST_FILE]
    return random.Random(seed).sample(found, min(most or len(found), len(found)))


def leaves(value):
    if not isinstance(value, dict | list):
        return [value]
    return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]


def changes(path):
    """Stores a file whole. Returns how many values or lines it has, and those of them that changed."""
    text = path.read_text(errors="replace")
    if path.suffix == ".json":
        try:
            value = json.loads(text)
        except ValueError:
            return 0, []
        before, after = leaves(value), leaves(json.loads(sanitise(value, sys.maxsize)))
    else:
        before, after = text.splitlines(), json.loads(sanitise(text, sys.maxsize)).splitlines()
        before = [line for line in before if line.strip()]
    kept = set(map(repr, after))
    return len(before), [item for item in before if repr(item) not in kept]
