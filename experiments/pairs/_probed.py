"""Roles that a prober keeps busy, and a hop to put between them."""

from dataclasses import dataclass
from typing import Any

import worldline as wl


@dataclass(frozen=True)
class Probe:
    subject: str
    round: int


@dataclass(frozen=True)
class Health:
    subject: str
    load: int


class Probed:
    def __init__(self, is_immune: bool = False) -> None:
        self.is_immune = is_immune

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Probe):
            ctx.send("prober", Health(ctx.name, body.round % 4))
        else:
            self.take(ctx, body)

    def take(self, ctx: wl.Context, body: Any) -> None: ...


class Hop(Probed):
    """Passes what comes from one side to the other."""

    def __init__(self, left: str, right: str) -> None:
        self.left, self.right = left, right

    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.send(self.left if ctx.sender == self.right else self.right, body)


class Prober:
    def __init__(self, roles: list[str]) -> None:
        self.roles, self.round = roles, 0

    def on_start(self, ctx: wl.Context) -> None:
        self.on_timer(ctx, "probe")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.round += 1
        for role in self.roles:
            ctx.send(role, Probe(role, self.round))
        ctx.set_timer(name, after=5)


def probed(world: wl.World, stop: int, **roles: Probed) -> None:
    world.role("prober", Prober([*roles]))
    for name, role in roles.items():
        world.role(name, role)
    world.stop(at=stop)


def at_most_once(name: str, schema: type) -> Any:
    """No two decisions of this schema are on one subject."""

    def check(trace: wl.Trace) -> bool:
        subjects = [decision.subject for decision in trace.decisions(schema)]
        return len(subjects) == len(set(subjects))

    return wl.invariant(name)(check)
