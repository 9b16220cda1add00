from tasks_bridge.actions.gate import Actor, Role, action
from tasks_bridge.audit.verification import Verdict, verify


@action("audit.verify", Role.VIEWER, everywhere=True)
def verify_audit_log(actor: Actor, kept_head: str = "") -> Verdict:
    return verify(kept_head)
