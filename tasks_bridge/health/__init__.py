"""The state of Tasklens itself: its processes' heartbeats, warnings of stale data, and Prometheus metrics."""
