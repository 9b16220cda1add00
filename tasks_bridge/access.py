"""What it takes to reach a server as somebody. Stored only encrypted."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from yarl import URL

from tasks_bridge import secrets
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.credentials import SESSION_HEADER
from tasks_bridge.protocol.jsontext import Json

# The URL of a stdio server. With a link's name after it, that of one of its processes.
STDIO = "stdio:"


@dataclass(frozen=True, repr=False)
class Access:
    # Kept with the credential, so that editing a server can't send an agent's token elsewhere.
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    version: str = versions.CORE_TASKS
    capabilities: Json = field(default_factory=dict)
    # The server's stored credential is added at each use, so that a renewed token takes effect everywhere.
    uses_stored: bool = False

    @property
    def session(self) -> str:
        return self.headers.get(SESSION_HEADER, "")

    def in_session(self, session: str) -> Self:
        headers = {name: value for name, value in self.headers.items() if name != SESSION_HEADER}
        return replace(self, headers={**headers, SESSION_HEADER: session} if session else headers)

    def with_credential_of(self, other: "Access") -> Self:
        return replace(self, headers=other.headers).in_session(self.session)

    def completed(self, stored: "Access") -> Self:
        if not self.uses_stored or not _same_origin(self.url, stored.url):
            return self
        return replace(self, headers={**self.headers, **stored.headers})

    def seal(self) -> str:
        return _seal(json.dumps([self.url, self.headers, self.version, self.capabilities, self.uses_stored]))


_seal = lru_cache(maxsize=1024)(secrets.seal)


@lru_cache(maxsize=4096)
def unseal_access(sealed: str) -> Access:
    return Access(*json.loads(secrets.unseal(sealed)))


@lru_cache(maxsize=1024)
def stored_access(address: str, bearer: str) -> Access:
    """A server's URL with its own credential: its static headers, and its OAuth token if it has one."""
    access = unseal_access(address)
    if not bearer:
        return access
    return replace(access, headers={**access.headers, "authorization": f"Bearer {secrets.unseal(bearer)}"})


def _same_origin(one: str, other: str) -> bool:
    return one == other or URL(one).origin() == URL(other).origin()
