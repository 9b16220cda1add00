"""Replaces the secret key, for `tasklens rotate-key`."""

import contextlib

from django.conf import settings
from django.utils import timezone

from dashboard.accounts.actors import COMMAND_LINE
from dashboard.config import environment
from tasks_bridge.actions.authorisation import Conflict
from tasks_bridge.capture.journal import Journal
from tasks_bridge.health import heartbeats
from tasks_bridge.ingest.gateway_journal import drain_all
from tasks_bridge.maintenance import key_rotation
from tasks_bridge.models import Heartbeat


def rotate() -> str:
    path = settings.SECRET_KEY_PATH
    if path:
        if any(heartbeats.is_running(each, timezone.now()) for each in Heartbeat.objects.all()):
            raise Conflict("Tasklens is running, and wouldn't learn the new key. Stop it, and try again.")
    elif not settings.SECRET_KEY_FALLBACKS:
        raise Conflict("Move the present key to TASKLENS_OLD_SECRET_KEYS, and set a new TASKLENS_SECRET_KEY first.")
    # The journal holds credentials under the old key too.
    with contextlib.closing(Journal(settings.JOURNAL_PATH, syncs=True)) as journal:
        drain_all(journal)
    settings.LAST_KNOWN_PATH.unlink(missing_ok=True)
    if path:
        # Both keys are on disk until the end, so a crash at any point loses nothing.
        settings.SECRET_KEY_FALLBACKS = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        settings.SECRET_KEY = environment.new_secret()
        environment.write_secrets(path, [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]).replace(path)
    count = key_rotation.reseal_everything()
    COMMAND_LINE.log("secret.rotate", detail=f"{count:,} values encrypted again.")
    if path:
        environment.write_secrets(path, [settings.SECRET_KEY]).replace(path)
    then = "Everyone has to sign in again." if path else "You can now drop TASKLENS_OLD_SECRET_KEYS."
    return f"{count:,} values are encrypted with the new key. {then}"
