"""The dashboard's own tables: users, API tokens and saved views."""

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from tasks_bridge.actions.authorisation import Role
from tasks_bridge.models.allowed_servers import AllowedServers


class User(AbstractUser):
    role = models.TextField(choices=Role, default=Role.VIEWER)
    # This is the text of an AllowedServers.
    servers = models.TextField(default="", blank=True)
    # Such a user's role comes from the identity provider at each sign-in, and they have no password here.
    by_single_sign_on = models.BooleanField(default=False)
    # Only the newest sign-in link works.
    link_nonce = models.TextField(default="", blank=True)

    @property
    def allowed(self) -> AllowedServers:
        return AllowedServers(self.servers)


class Token(models.Model):
    """An API token. Only its hash is stored."""

    name = models.CharField(max_length=64)
    role = models.TextField(choices=Role)
    key_hash = models.CharField(max_length=64, unique=True)
    key_ending = models.CharField(max_length=4)
    created_at = models.DateTimeField(default=timezone.now)
    servers = models.TextField(default="")
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def allowed(self) -> AllowedServers:
        return AllowedServers(self.servers)


class SavedView(models.Model):
    """A named query, shared by everyone with the same allowed servers."""

    name = models.CharField(max_length=64)
    made_in = models.TextField(default="")
    query = models.TextField()
    sort = models.TextField()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
