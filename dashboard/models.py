from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from tasks_bridge.actions.gate import Role


class User(AbstractUser):
    role = models.TextField(choices=Role, default=Role.VIEWER)


class Token(models.Model):
    """For the API. Only its hash is stored."""

    name = models.CharField(max_length=64)
    role = models.TextField(choices=Role)
    key_hash = models.CharField(max_length=64, unique=True)
    key_ending = models.CharField(max_length=4)
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class SavedView(models.Model):
    """A named query, shared by everyone."""

    name = models.CharField(max_length=64, unique=True)
    query = models.TextField()
    sort = models.TextField()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
