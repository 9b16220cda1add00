"""What it takes to reach a server as somebody. Stored only encrypted."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from tasks_bridge import secrets
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.credentials import SESSION_HEADER
from tasks_bridge.protocol.jsontext import Json


@dataclass(frozen=True, repr=False)
class Access:
    # Kept with the credential, so that editing a server can't send an agent's token elsewhere.
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    version: str = versions.CORE_TASKS
    capabilities: Json = field(default_factory=dict)

    @property
    def session(self) -> str:
        return self.headers.get(SESSION_HEADER, "")

    def in_session(self, session: str) -> Self:
        headers = {name: value for name, value in self.headers.items() if name != SESSION_HEADER}
        return replace(self, headers={**headers, SESSION_HEADER: session} if session else headers)

    def with_credential_of(self, other: "Access") -> Self:
        return replace(self, headers=other.headers).in_session(self.session)

    def seal(self) -> str:
        return _seal(json.dumps([self.url, self.headers, self.version, self.capabilities]))


_seal = lru_cache(maxsize=1024)(secrets.seal)


@lru_cache(maxsize=4096)
def unseal_access(sealed: str) -> Access:
    return Access(*json.loads(secrets.unseal(sealed)))
