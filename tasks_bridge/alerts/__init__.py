"""Tells people and other systems what happened. It needs neither Celery nor Redis, since it reports their failure."""
