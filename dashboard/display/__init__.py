"""Turns stored values into what templates draw."""
