"""The only writer of tasks and their events. `record` applies what was observed, and `commands` what was asked for."""

from tasks_bridge.recorder.batch import lock_servers
from tasks_bridge.recorder.recording import record, record_parked

__all__ = ["lock_servers", "record", "record_parked"]
