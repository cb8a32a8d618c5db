"""Withdrawing a grant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.faults import Effect, Fault
from worldline.model.targets import FOREVER, Target, TickTarget
from worldline.model.values import check_body, show


@dataclass
class Revoke(Fault):
    """At a searched tick, `body` becomes truth and is delivered to `role`.

    Its `who` is a pair: the role, and the body as text.
    """

    role: str
    body: Any
    kind = "revoke"
    effect = Effect.INFORMS
    unused = ("on", "links", "roles")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_body(self.body)
        if self.at_most is None:
            self.at_most = 1  # A grant is withdrawn once.

    def named_roles(self) -> list[str]:
        return [self.role]

    def spots(self, roles: Sequence[str]) -> list[Any]:
        return [(self.role, show(self.body))]

    @classmethod
    def _declared(cls, kernel: Kernel, who: Any) -> Any:
        """A schedule holds only the body's text, so the body itself comes from the scenario."""
        faults = (f for f in kernel.plan.faults if isinstance(f, Revoke) and who in f.spots(()))
        return next((fault.body for fault in faults), None)

    @classmethod
    def opens_at(cls, kernel: Kernel, who: Any) -> int:
        return FOREVER if cls._declared(kernel, who) is None else 0

    @classmethod
    def apply(cls, kernel: Kernel, target: TickTarget, amount: None, message: None) -> None:
        kernel.inject(cls.struck_role(target), cls._declared(kernel, target.who))

    @classmethod
    def struck_role(cls, target: TickTarget) -> str:
        return str(target.who[0])

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return TickTarget(entry.number("at", 0), cls.kind, (entry.text("role"), entry.text("body")))

    @classmethod
    def write_target(cls, target: TickTarget) -> dict[str, Any]:
        role, body = target.who
        return {"role": role, "body": body, "at": target.at}

    @classmethod
    def words(cls, target: TickTarget, amount: None, unit: str) -> str:
        role, body = target.who
        return f"revoke at {target.at}: {role} is told {body}"
