"""This package turns stored values into what templates draw."""
