"""Encrypts everything again with the present secret key, so that older ones can be thrown away."""

from django.db import models

from tasks_bridge.models import Action, AuditHead, HeldSession, OAuthValue, Receiver, Server, Watch
from tasks_bridge.recorder import lock_servers
from tasks_bridge.storage import encryption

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
    """Encrypts every value again in one transaction.

    If any can't be decrypted, it raises WrongSecret and changes nothing.
    """
    count = 0
    with lock_servers(Server.objects.values_list("pk", flat=True)):
        for model, columns in SEALED.items():
            for column in columns:
                rows = model._default_manager.exclude(**{column: ""}).select_for_update().values_list("pk", column)
                changed = [model(pk=pk, **{column: encryption.seal(encryption.unseal(sealed))}) for pk, sealed in rows]
                model._default_manager.bulk_update(changed, [column], batch_size=500)
                count += len(changed)
    return count
