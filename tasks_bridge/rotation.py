"""Encrypts everything again with the present secret key, so that older ones can be thrown away."""

from django.db import models

from tasks_bridge import secrets
from tasks_bridge.models import Action, AuditHead, HeldSession, OAuthValue, Receiver, Server, Watch
from tasks_bridge.recorder import open_batch
from tasks_bridge.rows import update_rows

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
    with open_batch(Server.objects.values_list("pk", flat=True)):
        for model, columns in SEALED.items():
            for column in columns:
                rows = model._default_manager.exclude(**{column: ""}).select_for_update().values_list("pk", column)
                changes = {pk: {column: secrets.seal(secrets.unseal(sealed))} for pk, sealed in rows}
                update_rows(model, changes)
                count += len(changes)
    return count
