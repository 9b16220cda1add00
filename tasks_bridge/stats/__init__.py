"""Keeps counts and durations. Totals are in the database, so any process can report those of all."""
