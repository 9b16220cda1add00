"""This package registers the helpers in dashboard.display with Django's template engine."""
