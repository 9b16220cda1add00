"""The only writer of Task and TaskEvent."""

from tasks_bridge.recorder.batch import Batch, Tracked, open_batch
from tasks_bridge.recorder.recording import record, record_parked

__all__ = ["Batch", "Tracked", "open_batch", "record", "record_parked"]
