"""Takes secrets out of what is already stored. The audit chain and backups stay as they are."""

from django.db.models import Sum

from tasks_bridge import recorder, tasks
from tasks_bridge.actions.authorisation import Actor, Role, about, action, authorise
from tasks_bridge.actions.validation import checked_reason
from tasks_bridge.common.formatting import counted
from tasks_bridge.maintenance import redaction_jobs
from tasks_bridge.models import RedactionJob, Server, Tally, Task
from tasks_bridge.recorder import commands, pruning
from tasks_bridge.storage.transactions import writing

REDACT, ERASE = "history.redact", "task.erase"


def latest_job() -> RedactionJob | None:
    return RedactionJob.objects.filter(is_erasure=False).order_by("pk").last()


def count_history(actor: Actor) -> dict[str, int]:
    """How many tasks `redact_history` would check, and how many of those belong to servers that store no payloads."""
    authorise(actor, REDACT)
    counts = dict(Tally.objects.values_list("server").annotate(Sum("count")))
    storing_none = [server.pk for server in Server.objects.all() if not server.privacy.store_payloads]
    return {"tasks": sum(counts.values()), "tasks_losing_payloads": sum(counts.get(pk, 0) for pk in storing_none)}


def describe_history(counts: dict[str, int]) -> str:
    losing = counts["tasks_losing_payloads"]
    return (
        f"This checks {counted(counts['tasks'], 'task')}, and replaces every secret that today's rules find. "
        + (f"Servers that now store no payloads lose those of {counted(losing, 'task')}. " if losing else "")
        + "It can't be undone. The audit log and backups stay as they are."
    )


@action(REDACT, Role.ADMIN, everywhere=True)
def redact_history(actor: Actor) -> RedactionJob:
    """A job that is under way starts again, because a server's rules may have changed since it began."""
    job = redaction_jobs.new_job(actor.name, actor.address)
    with writing():
        RedactionJob.objects.filter(stage=RedactionJob.Stage.REDACTING).delete()
        job.save()
        actor.log(REDACT, result="requested", detail=f"{job.total:,} rows are to be checked.")
        tasks.dispatch_after_commit(tasks.keep_house)
    return job


def count_payloads(actor: Actor, task: Task) -> dict[str, int]:
    authorise(actor, ERASE, task)
    return pruning.erasable(task)


def _erasable(counts: dict[str, int]) -> str:
    return f"{counted(counts['payloads'], 'payload')} and the messages of {counted(counts['events'], 'event')}"


def describe_payloads(counts: dict[str, int]) -> str:
    return (
        f"This erases {_erasable(counts)}. It can't be undone. What the server sends later is stored as usual. "
        "The audit log and backups stay as they are."
    )


@action(ERASE, Role.ADMIN)
def erase_payloads(actor: Actor, task: Task, reason: str) -> RedactionJob:
    """They are gone at once. The job then clears their traces from SQLite's files."""
    reason = checked_reason(reason)
    with recorder.lock_servers([task.server_id]):
        counts = pruning.erasable(task)
        commands.erase_payloads(task, f"by {actor.name}{': ' + reason if reason else ''}")
        actor.log(ERASE, reason=reason, detail=f"Erased {_erasable(counts)}.", **about(task))
        tasks.dispatch_after_commit(tasks.keep_house)
        stage = RedactionJob.Stage.COMPACTING
        return RedactionJob.objects.create(actor=actor.name, address=actor.address, is_erasure=True, stage=stage)
