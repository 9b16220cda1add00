"""Says where Tasklens and its data folder are found, for both Tasklens and `wrap`."""

from pathlib import Path

import platformdirs

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def data_folder(given: str) -> Path:
    return Path(given or platformdirs.user_data_dir("tasklens", appauthor=False)).expanduser().resolve()
