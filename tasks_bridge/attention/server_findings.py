"""Describes what Tasklens can see on a server, what is wrong there, and the fix."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from tasks_bridge.attention.connection_fixes import fix_for, fix_for_proxy
from tasks_bridge.attention.findings import Finding
from tasks_bridge.attention.task_tips import task_tips
from tasks_bridge.common.formatting import counted
from tasks_bridge.models import Kind, OnClose, Server, Tally
from tasks_bridge.network.http import MAY_BE_PROXY
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.facts import Trouble
from tasks_bridge.protocol.sanitising import sanitise_name
from tasks_bridge.storage.access import unseal_access

# A server gets a health check every 30 s, so a success that is older than this no longer shows that it is up.
_STALE = timedelta(minutes=2)
_CHECK_THE_URL = "Check that the URL is the server's Streamable HTTP endpoint, which usually ends in /mcp."
_KEY_IN_A_HEADER = "OAuth can't go with a key in the URL: send the key in the Tasklens-Key header."
_USE_THE_GATEWAY = "Point your agents at the gateway URL, where Tasklens sees each call and task."


def health(server: Server) -> Finding:
    """Returns the server's health by the latest evidence. A fault stands until a later request disproves it."""
    if server.transport == "sidecar":
        return _health_by_sidecar(server)
    if server.transport == "stdio":
        detail = "Each client starts its own copy through “tasklens wrap”, and its tasks end with that process."
        if server.traffic_at:
            return Finding("good", "stdio", "Runs through wrap", detail, at=server.reached_at)
        return Finding("info", "stdio_unused", "Not started yet", detail, "Restart the client with its new settings.")
    if server.trouble == Trouble.NO_ENDPOINT:
        detail = f"Something answers at its URL, but not as an MCP server: {server.problem}."
        return Finding("bad", "wrong_url", "Wrong URL", detail, _CHECK_THE_URL, server.failed_at)
    if server.problem:
        return Finding("bad", "unreachable", "Unreachable", f"{server.problem}.", fix_for(server), server.failed_at)
    if server.check_trouble == Trouble.UNAUTHORISED and server.check_problem.endswith(MAY_BE_PROXY):
        fix = f"{fix_for_proxy(server)} If the server itself refuses, edit it and give it a header, or set up OAuth."
        return Finding("warn", "unauthorised", "Refused", f"{server.check_problem}.", fix, server.check_failed_at)
    if server.check_trouble == Trouble.UNAUTHORISED:
        # Without a credential of its own, Tasklens expects to be refused.
        has_credential = server.bearer or unseal_access(server.address).headers
        return Finding(
            "info" if server.traffic_at and not has_credential else "warn",
            "unauthorised",
            "Credential refused" if has_credential else "Needs a credential",
            f"It refuses Tasklens's own requests ({server.check_problem}). Tasks that come through the gateway "
            "are read with their agent's credential.",
            "To list, follow or run tasks, edit the server and give it a header, or set up OAuth.",
            server.check_failed_at,
        )
    if server.check_problem:
        detail = f"{server.check_problem}."
        return Finding("warn", "check_failed", "Check failed", detail, _CHECK_THE_URL, server.check_failed_at)
    if server.reached_at is None:
        return Finding("info", "unchecked", "Not checked yet")
    if timezone.now() - server.reached_at > _STALE:
        detail = "It answered the last request, but Tasklens hasn't been able to check it since."
        return Finding("warn", "stale", "Not known", detail, "Look at the System page.", server.reached_at)
    return Finding("good", "reachable", "Reachable", at=server.reached_at)


def _health_by_sidecar(server: Server) -> Finding:
    heard_at = server.heard_at
    if server.is_silent(timezone.now()):
        detail = "Its sidecar is down, and so agents can't connect, or it can't reach Tasklens."
        return Finding("warn", "sidecar_silent", "No sidecar is reporting", detail, "Read the sidecar's log.", heard_at)
    if server.problem:
        fix = "Check that the server is running, and the sidecar's --upstream."
        return Finding("bad", "unreachable", "Unreachable", f"{server.problem}.", fix, server.failed_at)
    detail = "Agents use its own URL. Tasklens reaches each task through the sidecar that saw it."
    if server.traffic_at:
        return Finding("good", "sidecar", "Seen through a sidecar", detail, at=heard_at)
    fix = "Check that agents reach the sidecar's port, and not the server's."
    return Finding("info", "sidecar_unused", "No traffic yet", detail, fix, heard_at)


def diagnose(server: Server, gateway_url: str) -> list[Finding]:
    """Returns all the findings about a server, worst first."""
    tools_with_tasks = set(
        Tally.objects.filter(server=server, kind=Kind.TASK, count__gt=0).values_list("tool", flat=True)
    )
    findings = [
        health(server),
        *_unobserved(server),
        *_orphans(server),
        *_limits_on_us(server),
        *_oauth(server, gateway_url),
        *task_tips(server, tools_with_tasks),
    ]
    if server.capabilities:
        findings += [_generation(server), *_capability(server, bool(tools_with_tasks))]
        findings += [_listing(server)] if server.has_url else []
    return sorted(findings, key=lambda finding: ("bad", "warn", "info", "good").index(finding.level))


def _generation(server: Server) -> Finding:
    if versions.is_sessionless(server.protocol):
        detail = "The server decides which calls become tasks. Operators can answer their questions."
    elif server.protocol >= versions.CORE_TASKS:
        detail = "A client asks for a task on each call, and a task usually belongs to its session."
    else:
        detail = f"Tasklens shows its calls. Tasks need MCP {versions.CORE_TASKS} or later."
        return Finding("info", "generation", f"Speaks MCP {server.protocol}", detail)
    return Finding("good", "generation", f"Speaks MCP {server.protocol}", detail)


def _capability(server: Server, has_tasks: bool) -> Iterator[Finding]:
    support = server.task_support
    synchronous = "Clients that go by the specification, such as VS Code, will call its tools without a task."
    if not (support.declared_in or has_tasks):
        yield Finding("info", "capability_missing", "Doesn't declare tasks", "Its tools run as ordinary calls.")
        return
    if not support.declared_in:
        seen = "It runs tasks all the same, and Tasklens tracks those. "
        fix = "Turn tasks on in the server's SDK, or upgrade it. FastMCP 2.14.0 leaves the capability out over HTTP."
        yield Finding("warn", "capability_missing", "Doesn't declare tasks", seen + synchronous, fix)
        return
    if support.declared_in == "experimental":
        fix = "Upgrade the server's SDK, or declare them at capabilities.tasks."
        yield Finding("warn", "capability_experimental", "Declares tasks only under “experimental”", synchronous, fix)
    if not support.runs_tools:
        detail = f"tasks.requests.tools.call is missing. {synchronous}"
        yield Finding(
            "warn",
            "capability_incomplete",
            "Its tasks capability is incomplete",
            detail,
            "Upgrade the server's SDK, or add that key.",
        )
    if not support.cancels:
        detail = "Tasklens will still send a cancel, and show what comes of it."
        yield Finding(
            "warn", "cancel_missing", "Doesn't declare tasks.cancel", detail, "Add it, if the server can cancel."
        )
    if support.declared_in != "experimental" and support.runs_tools and support.cancels:
        yield Finding("good", "capability", "Declares tasks, and can cancel them")


def _listing(server: Server) -> Finding:
    if server.has_listed:
        detail = "Tasklens mirrors them without the gateway, but a listing doesn't name the tool, arguments or agent."
        return Finding("good", "lists", "Lists its tasks", detail)
    if not (server.task_support.declared_in or server.traffic_at):
        return Finding("warn", "lists_nothing", "No agent has come through the gateway yet", "", _USE_THE_GATEWAY)
    offered = server.task_support.lists and not versions.is_sessionless(server.protocol)
    title = "tasks/list shows Tasklens nothing" if offered else "Has no tasks/list"
    if server.traffic_at:
        return Finding(
            "good", "lists_nothing", "Agents come through the gateway", f"{title}, so other agents' work isn't seen."
        )
    detail = "Most servers list only the caller's own tasks. " if offered else ""
    return Finding(
        "warn", "lists_nothing", title, f"{detail}No agent has come through the gateway yet.", _USE_THE_GATEWAY
    )


def _oauth(server: Server, gateway_url: str) -> Iterator[Finding]:
    if server.oauth_problem:
        fix = "Check its OAuth settings or, for the authorisation code flow, authorise again."
        yield Finding("bad", "oauth_failed", "Tasklens can't get its OAuth token", server.oauth_problem, fix)
    elif server.oauth and not server.bearer:
        yield Finding(
            "warn", "oauth_pending", "Not authorised yet", "", "Press Authorise, and sign in at its provider."
        )
    if server.protected_resource:
        yield _signing_in(json.loads(server.protected_resource).get("resource"), gateway_url)


def _signing_in(resource: str | None, gateway_url: str) -> Finding:
    if resource is None:
        detail = (
            "It has OAuth at its own origin, as in MCP 2025-03-26, and the gateway points agents there. A client that "
            f"knows only that version looks at Tasklens's origin instead, and can't sign in. {_KEY_IN_A_HEADER}"
        )
        fix = "Upgrade such a client, give it a token for the server, or lend it the stored credential."
        return Finding("info", "oauth_at_origin", "Newer clients can sign in through the gateway", detail, fix)
    if resource.rstrip("/") == gateway_url:
        detail = (
            f"It names the gateway's URL as its audience, so it takes the tokens that agents get. {_KEY_IN_A_HEADER}"
        )
        return Finding("good", "oauth_audience_matches", "Agents can sign in through the gateway", detail)
    return Finding(
        "warn",
        "oauth_audience_differs",
        "Agents may be unable to sign in through the gateway",
        f"Its OAuth audience is {sanitise_name(resource)}, "
        "but an agent that signs in through the gateway gets a token for "
        f"{gateway_url}. If the server takes only its own, no proxy at another URL can work. {_KEY_IN_A_HEADER}",
        "Use “tasklens sidecar” at the server's own URL. Or have the server and its issuer accept that audience too, "
        "give agents a token for the server, or lend them the stored credential.",
    )


def _limits_on_us(server: Server) -> Iterator[Finding]:
    until = max((datetime.fromtimestamp(until, UTC) for until, _ in server.rate_limits.values()), default=None)
    if until and until > timezone.now():
        detail = (
            f"It refused a request for its rate. Until {until:%H:%M:%S} UTC, Tasklens reads that credential's tasks "
            "only for a threshold, a cancel, a rule or an open page."
        )
        yield Finding("info", "rate_limited", "Tasklens is giving way to agents", detail)
    if server.keeps_results is False:
        detail = "Tasklens leaves each result to its agent, and reads one only when the task's ttl is nearly over."
        yield Finding("info", "forgets_results", "Forgets a result once it is read", detail)
    if server.hides_tasks:
        yield Finding(
            "warn",
            "hides_tasks",
            "Shows some tasks only to their agent",
            "It goes by something that Tasklens can't repeat, such as a signature. Tasklens can't cancel those tasks, "
            "and sees them only when their agent polls.",
            "Have it tell callers apart by a header or a _meta key that stays the same.",
        )


def _unobserved(server: Server) -> Iterator[Finding]:
    if server.unobserved:
        title = (
            f"{server.unobserved:,} message{'s were' if server.unobserved > 1 else ' was'} forwarded but not fully read"
        )
        yield Finding("warn", "unobserved", title, f"The latest: {server.unobserved_cause} Agents weren't affected.")


def _orphans(server: Server) -> Iterator[Finding]:
    if server.orphans:
        fixes = {
            OnClose.FORWARD.value: "have Tasklens cancel such tasks first, or keep the session open until they end",
            OnClose.KEEP.value: "hold sessions for longer, or have Tasklens cancel their tasks",
            OnClose.CANCEL.value: "have Tasklens keep the session open instead, since cancelling didn't stop them",
        }
        yield Finding(
            "warn",
            "orphans",
            f"{counted(server.orphans, 'task')} lost to a closed session",
            "An agent closed its session while its task was live. Nobody can reach that work, which may run on.",
            f"Under “When a session is closed”, {fixes[server.on_close]}.",
        )
