"""Implements the query language of the search box and the API."""
