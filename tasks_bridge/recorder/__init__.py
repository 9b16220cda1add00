"""Only this package writes tasks and their events. `record` applies observations, and `commands` applies requests."""

from tasks_bridge.recorder.batch import lock_servers
from tasks_bridge.recorder.recording import record, record_parked

__all__ = ["lock_servers", "record", "record_parked"]
