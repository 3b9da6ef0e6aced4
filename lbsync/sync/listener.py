"""What the controller tells those who show or count its work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lbsync.core.membership import Verdict
from lbsync.core.model import Members, Service, VmRef
from lbsync.core.plan import Plan, Step
from lbsync.core.problem import Problem


@dataclass(frozen=True, slots=True)
class Write:
    """A step that has been chosen for sending."""

    target_pool: str
    service: Service
    step: Step
    reasons: Mapping[Verdict, Sequence[VmRef]]
    """The step's members by their verdicts, as those stood when it was sent."""

    def for_the_audit_log(self) -> dict[str, Any]:
        return {
            "reason": "; ".join(verdict.reason for verdict in self.reasons),
            "service": self.service.key,
            "priority": self.step.priority.name.lower(),
            "members": [
                {**vm._asdict(), "reason": it.code} for it, vms in self.reasons.items() for vm in vms
            ],
        }


class Listener:
    """Override what you need. Called on the controller's own path, so none of these may block or raise."""

    def sent(self, write: Write) -> None:
        """It is about to be sent for the first time."""

    def wrote(self, write: Write) -> None:
        """Its operation has succeeded."""

    def failed(self, target_pool: str, service: Service, error: Problem) -> None:
        """A write or a re-read has failed, other than because the target pool was busy or already right."""

    def held(self, plan: Plan) -> None:
        """The brake has begun to hold a removal, or now holds a different one."""

    def conflict(self, target_pool: str, service: Service, members: Members) -> None:
        """Another writer has undone what we wrote for these members."""

    def synced(self, target_pool: str, service: Service, seconds: float) -> None:
        """It is right again, this long after we saw it wrong."""
