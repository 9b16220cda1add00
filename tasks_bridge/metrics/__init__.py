"""Figures for Prometheus. Totals are kept in the database, so any process gives those of all."""
