"""Notes which of a server's sidecars can ask about a task, in case the usual one goes."""

from tasks_bridge.capture.observations import Observation
from tasks_bridge.protocol.facts import Snapshot
from tasks_bridge.recorder import identity
from tasks_bridge.recorder.tracked import Tracked
from tasks_bridge.storage.access import unseal_access

_MOST = 8


def note(tracked: Tracked, observation: Observation, snapshot: Snapshot) -> None:
    """A sidecar keeps a credential only for the tasks that it has seen, so no other sidecar can stand in."""
    task, watch, caller = tracked.task, tracked.watch, observation.caller
    if not (watch and caller and caller.by_sidecar and caller.access):
        return
    # Without sessions, another replica's server may have a task of its own with this id.
    created_at = identity.created_at_of(snapshot)
    is_same_task = caller.session or (created_at and created_at == task.remote_created_at)
    if not is_same_task or (caller.scope, caller.identity) != (task.scope, watch.identity):
        return
    if (url := unseal_access(caller.access).url) not in (known := watch.replicas or []):
        link = url.partition("/")[0]
        watch.replicas = [url, *(other for other in known if other.partition("/")[0] != link)][:_MOST]
