import contextlib

from django.conf import settings
from django.utils import timezone

from dashboard import environment
from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge import pulse, rotation
from tasks_bridge.actions.gate import Conflict
from tasks_bridge.gateway import journal
from tasks_bridge.gateway.drain import drain_all
from tasks_bridge.models import Pulse


def rotate() -> str:
    path = settings.SECRET_KEY_PATH
    if path:
        if any(pulse.is_running(each, timezone.now()) for each in Pulse.objects.all()):
            raise Conflict("Tasklens is running, and wouldn't learn the new key. Stop it, and try again.")
    elif not settings.SECRET_KEY_FALLBACKS:
        raise Conflict("Move the present key to TASKLENS_OLD_SECRET_KEYS, and set a new TASKLENS_SECRET_KEY first.")
    # The journal holds credentials under the old key too.
    with contextlib.closing(journal.connect(settings.JOURNAL_PATH, "FULL")) as connection:
        drain_all(connection)
    settings.LAST_KNOWN_PATH.unlink(missing_ok=True)
    if path:
        # Both are on disk until the end, so a crash at any point loses nothing.
        settings.SECRET_KEY_FALLBACKS = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        settings.SECRET_KEY = environment.new_secret()
        environment.write_secrets(path, [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]).replace(path)
    count = rotation.reseal_everything()
    COMMAND_LINE.log("secret.rotate", detail=f"{count:,} values encrypted again.")
    if path:
        environment.write_secrets(path, [settings.SECRET_KEY]).replace(path)
    then = "Everyone has to sign in again." if path else "You can now drop TASKLENS_OLD_SECRET_KEYS."
    return f"{count:,} values are encrypted with the new key. {then}"
