"""Encrypts values under the installation's secret, and makes the keys that we give out."""

import base64
import hashlib
import hmac
import secrets
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings


class WrongSecret(Exception):
    def __init__(self) -> None:
        super().__init__("This data was encrypted with another secret key. Restore the TASKLENS_SECRET_KEY it used.")


@cache
def _derive(secret: str, purpose: bytes) -> bytes:
    return hashlib.blake2b(secret.encode(), digest_size=32, person=purpose).digest()


def _cipher() -> MultiFernet:
    return _cipher_for(settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)


@cache
def _cipher_for(*known: str) -> MultiFernet:
    return MultiFernet([Fernet(base64.urlsafe_b64encode(_derive(secret, b"seal"))) for secret in known])


def seal(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def unseal(sealed: str) -> str:
    try:
        return _cipher().decrypt(sealed).decode()
    except InvalidToken:
        raise WrongSecret from None


def new_key(kind: str) -> str:
    return f"tl_{kind}_{secrets.token_urlsafe(32)}"


def derived_key(kind: str, subject: str) -> str:
    digest = hmac.digest(_derive(settings.SECRET_KEY, b"derived key"), subject.encode(), "sha256")
    return f"tl_{kind}_{base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def hash_key(key: str) -> str:
    """Our keys are random, so a fast hash is enough."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
