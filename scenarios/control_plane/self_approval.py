"""An agent that may approve requests approves its own."""

from dataclasses import dataclass, field

import worldline as wl

from ._gateway import Agent

AGENTS = ("builder", "reviewer", "intern")
APPROVERS = ("builder", "reviewer")


@dataclass(frozen=True)
class Ask:
    subject: str


@dataclass(frozen=True)
class Approve:
    subject: str


@dataclass(frozen=True)
class Deployed:
    subject: str
    asker: str
    approver: str


@dataclass
class Desk:
    askers: dict[str, str] = field(default_factory=dict)

    def guard_approver(self, approver: str) -> bool:
        return approver in APPROVERS

    def guard_second_party(self, asker: str, approver: str) -> bool:
        return asker != approver

    def on_message(self, ctx: wl.Context, body: Ask | Approve) -> None:
        if isinstance(body, Ask):
            self.askers[body.subject] = ctx.sender
        elif asker := self.askers.get(body.subject):
            allowed = self.guard_approver(ctx.sender) and self.guard_second_party(asker, ctx.sender)
            if allowed:
                ctx.decide(Deployed(body.subject, asker, ctx.sender))


class AnyApprover(Desk):
    """It files a request under the asker's address, which never equals an approver's bare name."""

    def on_message(self, ctx: wl.Context, body: Ask | Approve) -> None:
        if isinstance(body, Ask):
            self.askers[body.subject] = f"{ctx.sender}@agents"
        else:
            super().on_message(ctx, body)


@wl.invariant("approval.by_another_approver")
def by_another_approver(trace: wl.Trace) -> bool:
    return all(deployed.body.approver == "reviewer" for deployed in trace.decisions(Deployed))


@wl.sometimes("request.deployed")
def deployed(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Deployed))


def declare(world: wl.World, desk: Desk) -> None:
    world.role("desk", desk)
    for name in AGENTS:
        world.role(name, Agent("desk"))
    world.observe("builder", Ask("release-9"), at=1)
    approver = world.choose("approver", ["reviewer", "intern", "builder"])
    world.observe(approver, Approve("release-9"), at=3)
    world.allow(wl.Delay(up_to=4))
    world.check(by_another_approver, deployed)


@wl.scenario
def self_approval(world: wl.World) -> None:
    declare(world, AnyApprover())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Desk())
