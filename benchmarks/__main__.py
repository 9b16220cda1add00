import argparse
import importlib
import tempfile
from pathlib import Path

PARTS = ("gateway", "polling", "history", "export")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}, which are the default, or soak.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--tasks", type=int, default=100_000, help="The size of the large history.")
parser.add_argument("--minutes", type=float, default=20, help="The length of the soak.")
options = parser.parse_args()
for part in options.parts or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(f"benchmarks.{part}").run(Path(folder), options)
