"""Counts and durations. Totals are kept in the database, so any process can give those of all."""
