"""Paxos, read so that accepting a ballot does not raise the acceptor's promise. One that missed
the ballot's Prepare can then have its vote overwritten by an older ballot."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

ACCEPTORS = ("a1", "a2", "a3")
KEYS = ("k1", "k2", "k3")


@dataclass(frozen=True)
class Prepare:
    key: str
    ballot: int


@dataclass(frozen=True)
class Promise:
    key: str
    ballot: int
    vote: tuple[int, str]


@dataclass(frozen=True)
class Accept:
    key: str
    ballot: int
    value: str


@dataclass(frozen=True)
class Accepted:
    key: str
    ballot: int


@dataclass(frozen=True)
class Learned:
    key: str
    value: str


@dataclass
class Acceptor:
    raises_promise: bool

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        promised, vote = ctx.disk.get(body.key, (0, (0, "")))
        if body.ballot < promised:
            return
        if isinstance(body, Prepare):
            ctx.disk[body.key] = (body.ballot, vote)
            ctx.send(ctx.sender, Promise(body.key, body.ballot, vote))
        else:
            promised = body.ballot if self.raises_promise else promised
            ctx.disk[body.key] = (promised, (body.ballot, body.value))
            ctx.send(ctx.sender, Accepted(body.key, body.ballot))


@dataclass
class Proposer:
    number: int
    start: int
    learned: int = 0
    ballot: int = 0
    value: str | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("propose", after=self.start)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.ballot, self.value = 10 * ctx.now + self.number, None
        self.ask(ctx, Prepare(KEYS[self.learned], self.ballot))

    def ask(self, ctx: wl.Context, request: Any) -> None:
        self.answers = {}
        for acceptor in ACCEPTORS:
            ctx.send(acceptor, request)
        ctx.set_timer("propose", after=19 + 3 * self.number)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if body.ballot != self.ballot or isinstance(body, Promise) != (self.value is None):
            return
        self.answers[ctx.sender] = body
        if len(self.answers) < 2:
            return
        if self.value is None:
            self.value = max(promise.vote for promise in self.answers.values())[1] or ctx.name
            return self.ask(ctx, Accept(body.key, self.ballot, self.value))
        ctx.decide(Learned(body.key, self.value))
        self.ballot, self.learned = 0, self.learned + 1
        ctx.cancel_timer("propose")
        if self.learned < len(KEYS):
            ctx.set_timer("propose", after=35)


@wl.invariant("paxos.agreement")
def agreement(trace: wl.Trace) -> bool:
    learned = {event.body for event in trace.decisions(Learned)}
    return len(learned) == len({body.key for body in learned})


def build(world: wl.World, raises_promise: bool) -> None:
    for name in ACCEPTORS:
        world.role(name, Acceptor(raises_promise))
    for number, start in enumerate((1, 7, 24)):
        world.role(f"p{number}", Proposer(number, start))
    faults = wl.Drop(), wl.Delay(up_to=20), wl.Duplicate(up_to=10), wl.Pause(up_to=20)
    world.allow(*faults, wl.Crash(restart_after=(2, 15), roles=ACCEPTORS), budget=4)
    world.check(agreement)
    world.stop(at=200)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
