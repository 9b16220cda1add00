"""This package holds the views of the dashboard's pages and dialogs."""
