"""Hypothesis strategies for messages that look enough like MCP to get past the first check."""

from hypothesis import strategies as st

METHODS = [
    "tools/call",
    "tools/list",
    "initialize",
    "tasks/get",
    "tasks/result",
    "tasks/list",
    "tasks/cancel",
    "tasks/update",
]
_PUSHED = ["notifications/tasks", "notifications/tasks/status", "notifications/progress", "elicitation/create"]
_KEYS = """taskId status statusMessage createdAt lastUpdatedAt ttl pollInterval task tasks tools name result error code
message isError inputRequests _meta io.modelcontextprotocol/related-task progress progressToken capabilities arguments
execution serverInfo protocolVersion password""".split()  # noqa: SIM905

_words = st.sampled_from(["t", "working", "completed", "failed", "2027-01-01T00:00:00Z", "\0", "\ud800"])
_scalars = st.none() | st.booleans() | st.integers() | st.floats() | _words | st.text(max_size=8)
json_values = st.recursive(
    _scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=6),
    max_leaves=12,
)
_tasks = st.builds(
    lambda base, more: {**base, **more},
    st.fixed_dictionaries({"taskId": _words, "status": _words}),
    st.dictionaries(st.sampled_from(_KEYS), json_values, max_size=4),
)
replies = (
    st.fixed_dictionaries({"id": st.just(1), "result": _tasks | json_values})
    | st.fixed_dictionaries({"id": _scalars, "error": json_values})
    | st.fixed_dictionaries({"method": st.sampled_from(_PUSHED), "params": _tasks}, optional={"id": _scalars})
)
