"""Tasklens beside its peers, in one run on loopback: `.venv/bin/python -m benchmarks [PART]...`."""
