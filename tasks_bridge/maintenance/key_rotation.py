"""Encrypts everything again with the present secret key, so that older ones can be thrown away."""

from django.db import models

from tasks_bridge.models import Action, AuditHead, HeldSession, OAuthValue, Receiver, Server, Watch
from tasks_bridge.recorder import lock_servers
from tasks_bridge.storage import encryption
from tasks_bridge.storage.rows import update_rows

SEALED: dict[type[models.Model], tuple[str, ...]] = {
    Server: ("address", "own_access", "oauth", "bearer", "privacy_rules"),
    Watch: ("access", "trial_access"),
    Action: ("params",),
    OAuthValue: ("value",),
    HeldSession: ("access",),
    Receiver: ("url", "secret"),
    AuditHead: ("key",),
}


def reseal_everything() -> int:
    """In one transaction: if any value can't be opened, WrongSecret is raised and nothing changes."""
    count = 0
    with lock_servers(Server.objects.values_list("pk", flat=True)):
        for model, columns in SEALED.items():
            for column in columns:
                rows = model._default_manager.exclude(**{column: ""}).select_for_update().values_list("pk", column)
                changes = {pk: {column: encryption.seal(encryption.unseal(sealed))} for pk, sealed in rows}
                update_rows(model, changes)
                count += len(changes)
    return count
