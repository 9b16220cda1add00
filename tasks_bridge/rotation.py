"""Encrypts everything again with the present secret key, so that older ones can be thrown away."""

from django.db import models

from tasks_bridge import secrets
from tasks_bridge.access import unseal_access
from tasks_bridge.database import update_rows
from tasks_bridge.models import Action, AuditHead, OAuthValue, Server, Task, Watch
from tasks_bridge.protocol import credentials
from tasks_bridge.recorder import open_batch

SEALED: dict[type[models.Model], tuple[str, ...]] = {
    Server: ("address", "own_access", "oauth", "bearer", "privacy_rules"),
    Watch: ("access", "trial_access"),
    Action: ("params",),
    OAuthValue: ("value",),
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
        _renew_fingerprints()
    return count


def _renew_fingerprints() -> None:
    """They are keyed too. Without this, an agent's next poll wouldn't be recognised as the creator's."""
    identities, scopes = {}, {}
    for pk, sealed, is_creators in Watch.objects.exclude(access="").values_list("pk", "access", "is_creators"):
        access = unseal_access(sealed)
        identity = secrets.fingerprint(credentials.identity_in(access.headers))
        identities[pk] = {"identity": identity}
        scopes[pk] = {"scope": secrets.fingerprint(access.session) or f"@{identity}"} if is_creators else {}
    update_rows(Watch, identities)
    update_rows(Task, scopes)
