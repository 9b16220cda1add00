"""Hashes sessions and credentials for comparison. The hash is keyed, because a password may be guessable."""

import hashlib

from tasks_bridge.audit import chain

_key = b""


def load_key() -> bytes:
    """Loads the key, so call it only where the database may be used.

    The key is derived from the audit log's, and so outlasts a rotation of the secret key.
    """
    return _key or use_key(hashlib.blake2b(chain.current_key(), digest_size=32, person=b"fingerprint").digest())


def use_key(key: bytes) -> bytes:
    global _key
    _key = key
    return key


def fingerprint(text: str) -> str:
    assert _key
    return hashlib.blake2b(text.encode(errors="surrogatepass"), key=_key, digest_size=12).hexdigest() if text else ""
