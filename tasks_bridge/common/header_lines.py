"""Reads HTTP headers as people type them, in a form or on the command line."""

from collections.abc import Iterable


def parse_header_lines(lines: Iterable[str]) -> dict[str, str]:
    """Skips blank lines. Raises ValueError for a line that isn't `Name: value`."""
    pairs = [line.split(":", 1) for line in lines if line.strip()]
    return {name.strip(): value.strip() for name, value in pairs}
