"""A train needs two of three signal boxes, and one that restarts gives the section twice."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins


@dataclass(frozen=True)
class Approach:
    pass


@dataclass(frozen=True)
class Claim:
    subject: str


@dataclass(frozen=True)
class Clear:
    subject: str


@dataclass(frozen=True)
class Entered:
    subject: str


class Box(Node):
    writes: bool
    given: str | None = None

    def claim(self, ctx: wl.Context, claim: Claim) -> None:
        if (ctx.disk.get("given") or self.given) in (None, ctx.sender):
            self.given = ctx.sender
            if self.writes:
                ctx.disk["given"] = ctx.sender
            ctx.send(ctx.sender, Clear(claim.subject))


class Train(Node):
    boxes: tuple[str, ...]
    cleared: frozenset[str] = frozenset()

    def approach(self, ctx: wl.Context, approach: Approach) -> None:
        for box in self.boxes:
            ctx.send(box, Claim("tunnel"))

    def clear(self, ctx: wl.Context, clear: Clear) -> None:
        self.cleared |= {ctx.sender}
        if len(self.cleared) == 2:
            ctx.decide(Entered(clear.subject))


@wl.invariant("tunnel.one_train")
def one_train(trace: wl.Trace) -> bool:
    return len(trace.decisions(Entered)) <= 1


def declare(world: wl.World, is_immune: bool) -> None:
    boxes = {name: Box(writes=is_immune) for name in ("north", "middle", "south")}
    up, down = Train(boxes=("north", "middle")), Train(boxes=("middle", "south"))
    cast(world, 80, up=up, down=down, **boxes)
    world.observe("up", Approach(), at=17)
    world.observe("down", Approach(), at=41)
    world.allow(wl.Crash(roles=list(boxes), restart_after=(1, 6)), wl.Drop(), budget=2)
    world.check(one_train)


broken, immune = twins(declare)
