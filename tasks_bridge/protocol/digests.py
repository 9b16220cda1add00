"""Tells apart arguments that look alike once they are redacted or cut."""

import hmac
import marshal
import os
from typing import Any

# It is never stored, so that a digest can't be used to guess a secret.
_KEY = os.urandom(16)
# Later versions write an object differently if something else refers to it.
_MARSHAL_VERSION = 2


def arguments_digest(arguments: Any) -> str:
    """Returns empty text for a value that is nested too deeply to encode."""
    try:
        # This is several times as quick as JSON, and only this process compares what it writes.
        return hmac.digest(_KEY, marshal.dumps(arguments, _MARSHAL_VERSION), "sha256")[:16].hex()
    except ValueError:
        return ""
