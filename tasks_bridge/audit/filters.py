"""Filters the audit log by actor, action, server and time."""

from dataclasses import dataclass

from django.db.models import Q, QuerySet

from tasks_bridge.models import AuditEntry
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol.sanitising import sanitise_id
from tasks_bridge.search import ranges
from tasks_bridge.search.planning import narrowed
from tasks_bridge.search.syntax import QueryError


@dataclass(frozen=True)
class AuditFilter:
    actor: str = ""
    action: str = ""
    server: str = ""
    # These bounds are UTC dates or times, and both are included.
    since: str = ""
    until: str = ""

    def entries(self, allowed: AllowedServers) -> QuerySet[AuditEntry]:
        """Returns the allowed entries that match. Raises QueryError if a bound is invalid."""
        names = {"actor": self.actor, "action": self.action, "server": self.server}
        entries = allowed.rows(AuditEntry).filter(**{k: sanitise_id(v.strip()) for k, v in names.items() if v.strip()})
        period = Q()
        for sign, text in ((">=", self.since.strip()), ("<=", self.until.strip())):
            try:
                bounds = ranges.moment_bounds(sign + text) if text else {}
            except ValueError as error:
                raise QueryError(str(error), 0, len(text)) from None
            period &= Q(**{f"at__{lookup}": at for lookup, at in bounds.items()})
        return entries.filter(narrowed(AuditEntry, period)) if period else entries
