"""Bodies, and background traffic, for the scenarios of this folder."""

from dataclasses import dataclass
from typing import Any

import worldline as wl


@dataclass(frozen=True)
class Body:
    subject: str | None = None
    n: int = 0


@dataclass(frozen=True)
class Req(Body): ...


@dataclass(frozen=True)
class Ack(Body): ...


@dataclass(frozen=True)
class Put(Body): ...


@dataclass(frozen=True)
class Get(Body): ...


@dataclass(frozen=True)
class Val(Body): ...


@dataclass(frozen=True)
class Undo(Body): ...


@dataclass(frozen=True)
class Done(Body): ...


@dataclass(frozen=True)
class Saw(Body): ...


@dataclass(frozen=True)
class Beat(Body): ...


class Chatty:
    """Sends a heartbeat to its peers, and notes when it last heard from each."""

    peers: tuple[str, ...] = ()
    period = 5

    def on_start(self, ctx: wl.Context) -> None:
        self.heard: dict[str, int] = {}
        ctx.set_timer("beat", after=self.period)
        self.start(ctx)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name != "beat":
            return self.timer(ctx, name)
        for peer in self.peers:
            ctx.send(peer, Beat())
        ctx.set_timer("beat", after=self.period)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Beat):
            self.heard[ctx.sender] = ctx.now
        else:
            self.message(ctx, body)

    def start(self, ctx: wl.Context) -> None: ...
    def timer(self, ctx: wl.Context, name: str) -> None: ...
    def message(self, ctx: wl.Context, body: Any) -> None: ...


def cast(world: wl.World, stop: int, neighbours: int = 1, **roles: Chatty) -> None:
    names = list(roles)
    for position, (name, role) in enumerate(roles.items()):
        role.peers = tuple((names * 2)[position + 1 : position + 1 + neighbours])
        world.role(name, role)
    world.stop(at=stop)


@wl.invariant("done.once")
def once(trace: wl.Trace) -> bool:
    subjects = [decision.subject for decision in trace.decisions(Done)]
    return len(subjects) == len(set(subjects))


@wl.invariant("read.fresh")
def fresh(trace: wl.Trace) -> bool:
    """No read returns less than a write that ended, or a read that returned, before it."""
    newest: dict[str, int] = {}
    for event in trace.decisions():
        if isinstance(event.body, Saw) and event.body.n < newest.get(event.subject, 0):
            return False
        newest[event.subject] = max(event.body.n, newest.get(event.subject, 0))
    return True
