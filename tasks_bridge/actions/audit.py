"""The action that verifies the audit log's hash chain."""

from tasks_bridge.actions.authorisation import Actor, Role, action
from tasks_bridge.audit.verification import Progress, Verdict, verify


@action("audit.verify", Role.VIEWER, everywhere=True)
def verify_audit_log(actor: Actor, kept_head: str = "", progress: Progress = lambda done, total: None) -> Verdict:
    verdict = verify(kept_head, progress)
    actor.log("audit.verify", result="failed" if verdict.problem else "done", detail=str(verdict))
    return verdict
