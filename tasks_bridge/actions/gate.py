"""The one place that authorises an action and puts refusals on the record."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import models

from tasks_bridge import audit, limits
from tasks_bridge.models import Server, Task
from tasks_bridge.protocol.keeping import keep_text

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Role(models.TextChoices):
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


@dataclass(frozen=True)
class Actor:
    name: str
    role: str
    address: str = ""

    def has(self, role: Role) -> bool:
        return Role.values.index(self.role) >= Role.values.index(role)

    @property
    def operates(self) -> bool:
        return self.has(Role.OPERATOR)

    @property
    def administers(self) -> bool:
        return self.has(Role.ADMIN)

    def lacks(self, role: Role) -> str:
        """Why this actor can't act in that role, if so."""
        return "" if self.has(role) else f"This needs the {role} role, and yours is {self.role}."

    @property
    def why_not_operate(self) -> str:
        return self.lacks(Role.OPERATOR)

    @property
    def why_not_administer(self) -> str:
        return self.lacks(Role.ADMIN)

    def log(self, action: str, **fields: Any) -> None:
        audit.log(actor=self.name, address=self.address, action=action, **{"result": "done", **fields})


class Refused(Exception):
    """Its text is for the person who asked. `field` names the input at fault, if one is."""

    status = 400

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class Forbidden(Refused):
    status = 403


class Conflict(Refused):
    status = 409


def action(
    name: str, role: Role
) -> Callable[[Callable[Concatenate[Actor, Arguments], Returned]], Callable[Concatenate[Actor, Arguments], Returned]]:
    """The function's first argument after the actor is its target."""

    def decorate(
        function: Callable[Concatenate[Actor, Arguments], Returned],
    ) -> Callable[Concatenate[Actor, Arguments], Returned]:
        @wraps(function)
        def guarded(actor: Actor, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            try:
                if why := actor.lacks(role):
                    raise Forbidden(why)
                return function(actor, *args, **kwargs)
            except Refused as refusal:
                result = "denied" if isinstance(refusal, Forbidden) else "rejected"
                actor.log(name, result=result, detail=keep_text(str(refusal)), **about(args[0] if args else ""))
                raise

        return guarded

    return decorate


def about(target: object) -> dict[str, Any]:
    if isinstance(target, Task):
        return {"server": target.server.name, "task": target.pk, "target": target.tool or target.task_id}
    return {"server": target.name if isinstance(target, Server) else "", "target": keep_text(str(target), 100)}


def checked_reason(reason: str) -> str:
    if len(reason) > limits.REASON_LENGTH:
        raise Refused(f"A reason can have {limits.REASON_LENGTH:,} characters at most.", "reason")
    return keep_text(reason.strip())


def checked_name(name: str) -> str:
    name = name.strip()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise Refused(
            "A name has 1 to 64 letters, digits, dots, dashes or underscores, and starts with a letter or digit.",
            "name",
        )
    return name
