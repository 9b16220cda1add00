"""Names the two generations of MCP tasks, and says what each allows."""

CORE_TASKS = "2025-11-25"
TASKS_AS_EXTENSION = "2026-07-28"
EXTENSION = "io.modelcontextprotocol/tasks"

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


def is_sessionless(version: str) -> bool:
    """From 2026-07-28, each request names its own client. Versions are dates, so they sort as text."""
    return version[:4].isdigit() and version >= TASKS_AS_EXTENSION


def has_result_method(version: str) -> bool:
    """Returns whether a result is read with `tasks/result`, and not from `tasks/get`."""
    return not is_sessionless(version)


def lets_others_answer(version: str) -> bool:
    """Returns whether anyone who can reach a task can answer it, with `tasks/update`."""
    return is_sessionless(version)
