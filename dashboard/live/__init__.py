"""This package keeps open pages up to date: it renders each region once per change, and pushes it to them all."""
