"""Defines what helps in an incident: blocks, runaways, agents' habits, and changes to servers."""

from typing import NamedTuple

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tasks_bridge.common.formatting import counted
from tasks_bridge.models.agents import Agent
from tasks_bridge.models.servers import Server

# In the cause of a loss, these words come before the server's changes.
AT_THAT_TIME = "At about that time, the server changed."


def without_changes(cause: str) -> str:
    """The losses of one deploy may each name different changes, and are one error all the same."""
    return "".join(cause.partition(AT_THAT_TIME)[:2])


class Selection(NamedTuple):
    """Names an agent, a server and a tool. An empty name stands for any."""

    agent: str = ""
    server: str = ""
    tool: str = ""

    def __str__(self) -> str:
        parts = {"to": self.tool, "by": self.agent, "on": self.server}
        return " ".join(f"{word} {name}" for word, name in parts.items() if name)


class BlockQuerySet(models.QuerySet["Block"]):
    def in_force(self) -> BlockQuerySet:
        return self.filter(Q(ends_at=None) | Q(ends_at__gt=timezone.now()), lifted_at=None)


class Block(models.Model):
    """A block refuses new tool calls. An empty agent, server or tool stands for any."""

    agent = models.ForeignKey(Agent, models.CASCADE, null=True, db_index=False)
    # This is a name, so that the block outlasts removing the server and adding it again.
    server = models.TextField(default="")
    tool = models.TextField(default="")
    reason = models.TextField()
    # With neither limit, every call is refused.
    max_live = models.PositiveIntegerField(null=True)
    per_minute = models.PositiveIntegerField(null=True)
    actor = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    ends_at = models.DateTimeField(null=True)
    lifted_at = models.DateTimeField(null=True)
    lifted_by = models.TextField(default="")

    objects = BlockQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        """Returns words such as "calls to export by bot, past 5 a minute"."""
        selected = Selection(str(self.agent or ""), self.server, self.tool)
        limits = [f"{self.max_live:,} at once"] if self.max_live else []
        limits += [f"{self.per_minute:,} a minute"] if self.per_minute else []
        return f"calls {selected}" + f", past {' or '.join(limits)}" * bool(limits)

    @property
    def selection(self) -> Q:
        """Returns the condition on the tasks that the block is about."""
        given = {"agent": self.agent_id, "server__name": self.server, "tool__iexact": self.tool}
        return Q(**{name: value for name, value in given.items() if value})

    def selects(self, agent: int | None, server: str, tool: str) -> bool:
        is_its_tool = self.tool.casefold() in ("", tool.casefold())
        return self.agent_id in (None, agent) and self.server in ("", server) and is_its_tool

    def covers(self, runaway: Runaway) -> bool:
        """A limit doesn't, since it may be far above what the agent does."""
        is_limit = self.max_live or self.per_minute
        return not is_limit and self.selects(runaway.agent_id, runaway.server.name, runaway.tool)

    @property
    def is_in_force(self) -> bool:
        return not self.lifted_at and (self.ends_at is None or self.ends_at > timezone.now())


class Habit(models.Model):
    """Holds an agent's busiest minute: its most identical calls of one tool or, with no tool, all that it started."""

    agent = models.ForeignKey(Agent, models.CASCADE, db_index=False)
    server = models.ForeignKey(Server, models.CASCADE, db_index=False)
    tool = models.TextField()
    peak = models.FloatField()
    peak_at = models.DateTimeField()
    since = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "server", "tool"], name="one_habit_a_tool")]


class Runaway(models.Model):
    """An agent repeats one call to `tool` far beyond its habit or, with no tool, starts far more than usual."""

    agent = models.ForeignKey(Agent, models.CASCADE, db_index=False)
    server = models.ForeignKey(Server, models.CASCADE, db_index=False)
    tool = models.TextField()
    # These are the most in one minute, now and by habit. The habit is null if it isn't known.
    count = models.PositiveIntegerField()
    usual = models.PositiveIntegerField(null=True)
    # This is the id of one of its latest tasks or calls.
    example = models.BigIntegerField()
    since = models.DateTimeField()
    seen_at = models.DateTimeField()

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["agent", "server", "tool"], name="one_runaway_a_tool")]

    @property
    def words(self) -> str:
        usual = "It has no habit yet." if self.usual is None else f"Its habit is {self.usual:,} at most."
        if self.tool:
            return f"It called {self.tool} with the same arguments {counted(self.count, 'time')} in a minute. {usual}"
        return f"It started {counted(self.count, 'call')} in a minute. {usual}"


class ServerChange(models.Model):
    """A server's version, or its list of tools, changed. `at` is when Tasklens noticed."""

    server = models.ForeignKey(Server, models.CASCADE, related_name="changes", db_index=False)
    at = models.DateTimeField()
    message = models.TextField()

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["server", "at"], name="change_by_time")]


class ToolList(models.Model):
    """Holds the last whole list of a server's tools that one caller was given. Others may be offered other tools."""

    server = models.ForeignKey(Server, models.CASCADE, db_index=False)
    caller = models.TextField()
    # This has a digest of each tool's description, task mode and input schema, by the tool's name.
    digests = models.JSONField()
    # This has each tool's `details_digest`, where that is known.
    details = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["server", "caller"], name="one_tool_list_a_caller")]
