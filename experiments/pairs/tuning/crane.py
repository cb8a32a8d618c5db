"""A controller stalls while it holds a crane, and then moves it under the next holder."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, prompt, twins

TERM = 22


@dataclass(frozen=True)
class Want:
    pass


@dataclass(frozen=True)
class Granted:
    token: int


@dataclass(frozen=True)
class Move:
    token: int


@dataclass(frozen=True)
class Moved:
    token: int


class Arbiter(Node):
    token, free_at = 0, 0

    def want(self, ctx: wl.Context, want: Want) -> None:
        if ctx.now >= self.free_at:
            self.token, self.free_at = self.token + 1, ctx.now + TERM
            ctx.send(ctx.sender, Granted(self.token))


class Controller(Node):
    starts: int

    def begin(self, ctx: wl.Context) -> None:
        ctx.set_timer("ask", after=self.starts)

    def ask(self, ctx: wl.Context) -> None:
        ctx.send("arbiter", Want())
        ctx.set_timer("ask", after=6)

    def granted(self, ctx: wl.Context, granted: Granted) -> None:
        ctx.cancel_timer("ask")
        ctx.set_timer(f"work:{granted.token}", after=5)

    def work(self, ctx: wl.Context, token: str) -> None:
        ctx.send("bus", Move(int(token)))


class Bus(Node):
    def move(self, ctx: wl.Context, move: Move) -> None:
        ctx.send("crane", move)


class Crane(Node):
    fences: bool
    highest = 0

    def move(self, ctx: wl.Context, move: Move) -> None:
        if move.token >= self.highest or not self.fences:
            self.highest = move.token
            ctx.decide(Moved(move.token))


@wl.invariant("crane.obeys_the_holder")
def obeys_the_holder(trace: wl.Trace) -> bool:
    tokens = [moved.body.token for moved in trace.decisions(Moved)]
    return tokens == sorted(tokens)


def declare(world: wl.World, is_immune: bool) -> None:
    day, night = Controller(starts=15), Controller(starts=21)
    crane = Crane(fences=is_immune)
    cast(world, 120, arbiter=Arbiter(), day=day, night=night, bus=Bus(), crane=crane)
    world.allow(wl.Pause(up_to=40, roles=["day", "night"]), budget=1)
    world.check(obeys_the_holder, prompt(Moved, 60))


broken, immune = twins(declare)
