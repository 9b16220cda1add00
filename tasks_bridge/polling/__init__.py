"""Finds work that is due in the database, and carries it out without letting one server delay another."""
