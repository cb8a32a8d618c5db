"""Single-decree Paxos and ABD, proved under `Race` with two faults, and with each reduction off."""

import contextlib
import sys
import time
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import worldline as wl
from experiments.common import record, search
from worldline.search.modelcheck import rules

REPLICAS = ("r1", "r2", "r3")
SECONDS = 90


@dataclass(frozen=True)
class Ask:
    number: Any


@dataclass(frozen=True)
class Told:
    number: Any
    latest: tuple[Any, Any]


@dataclass(frozen=True)
class Store:
    number: Any
    latest: tuple[Any, Any]


@dataclass(frozen=True)
class Stored:
    number: Any


@dataclass(frozen=True)
class Chosen:
    value: str


@dataclass
class Acceptor:
    is_durable: bool = True
    promised: int = 0

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        promised, vote = ctx.disk.get("state", (0, (0, "")))
        if body.number >= max(promised, self.promised):
            self.promised, vote = body.number, body.latest if isinstance(body, Store) else vote
            ctx.disk["state"] = (body.number * self.is_durable, vote)
            ctx.send(
                ctx.sender, Told(body.number, vote) if type(body) is Ask else Stored(body.number)
            )


class Replica:
    def on_message(self, ctx: wl.Context, body: Any) -> None:
        latest = ctx.disk.get("latest", ((0, ""), 0))
        if isinstance(body, Store) and body.latest > latest:
            ctx.disk["latest"] = body.latest
        ctx.send(
            ctx.sender, Told(body.number, latest) if type(body) is Ask else Stored(body.number)
        )


@dataclass
class Caller:
    """Asks a majority for the latest value, and then stores one at a majority."""

    start: int
    request: Any = None
    replies: dict[str, Any] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("begin", after=self.start)

    def broadcast(self, ctx: wl.Context, request: Any) -> None:
        self.request, self.replies = request, {}
        for name in REPLICAS:
            ctx.send(name, request)
        ctx.set_timer("retry", after=8)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        request = self.request
        if (
            request
            and body.number == request.number
            and (type(body) is Told) == (type(request) is Ask)
        ):
            self.replies[ctx.sender] = body
            if len(self.replies) == 2 and type(body) is Told:
                latest = max(reply.latest for reply in self.replies.values())
                self.broadcast(ctx, Store(body.number, self.proposal(ctx, latest)))
            elif len(self.replies) == 2:
                self.request, self.replies = None, {}
                ctx.cancel_timer("retry")
                self.finish(ctx, request)

    def proposal(self, ctx: wl.Context, latest: Any) -> Any:
        raise NotImplementedError

    def finish(self, ctx: wl.Context, stored: Store) -> None:
        raise NotImplementedError


@dataclass
class Proposer(Caller):
    ballot: int = 0

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.ballot += 2
        self.broadcast(ctx, Ask(self.ballot))

    def proposal(self, ctx: wl.Context, latest: Any) -> Any:
        return self.ballot, latest[1] or ctx.name

    def finish(self, ctx: wl.Context, stored: Store) -> None:
        ctx.decide(Chosen(stored.latest[1]))


@dataclass
class Client(Caller):
    script: tuple[int | None, ...] = ()

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "begin":
            ctx.decide(
                wl.Call(len(self.script), "write" if self.script[0] else "read", self.script[0])
            )
        self.broadcast(ctx, self.request or Ask(len(self.script)))

    def proposal(self, ctx: wl.Context, latest: Any) -> Any:
        return ((latest[0][0] + 1, ctx.name), self.script[0]) if self.script[0] else latest

    def finish(self, ctx: wl.Context, stored: Store) -> None:
        ctx.decide(wl.Return(stored.number, None if self.script[0] else stored.latest[1]))
        self.script = self.script[1:]
        if self.script:
            ctx.set_timer("begin", after=1)


def allow(world: wl.World) -> None:
    crash = wl.Crash(restart_after=2, roles=REPLICAS)
    world.allow(wl.Race(), wl.Drop(), wl.Delay(up_to=6), wl.Duplicate(up_to=2), crash, budget=2)
    world.stop(at=30)


@wl.scenario
def paxos(world: wl.World) -> None:
    for name in REPLICAS:
        world.role(name, Acceptor())
    world.role("p", Proposer(0, ballot=-1))
    world.role("q", Proposer(2))
    allow(world)
    world.check(wl.invariant("agreement")(lambda t: len({e.body for e in t.decisions()}) < 2))


def register(state: int, call: wl.Call) -> tuple[int, Any]:
    return (call.argument, None) if call.name == "write" else (state, state)


@wl.scenario
def abd(world: wl.World) -> None:
    for name in REPLICAS:
        world.role(name, Replica())
    world.role("writer", Client(0, script=(7,)))
    world.role("reader", Client(2, script=(None, None)))
    allow(world)
    world.check(wl.linearizable(register, initial=0))


WITHOUT: dict[str, Any] = {
    "nothing": contextlib.nullcontext(),
    "symmetry": mock.patch.object(rules, "identical_roles", lambda *_: []),
    "intervals": mock.patch.object(rules.Rules, "longest_delay", lambda *_: 0),
    "symmetry and partial order": mock.patch.object(
        rules.Rules, "_races_everywhere", lambda _: False
    ),
}


def measure(scenario: Any, without: str) -> dict[str, Any]:
    started = time.process_time()
    with WITHOUT[without]:
        result = search(scenario, time=SECONDS)
    case, seconds = result.cases[0], round(time.process_time() - started, 1)
    kept: dict[str, Any] = {
        key: case[key] for key in ("branches", "states", "unmerged") if key in case
    }
    return {"evidence": result.evidence, "cpu_seconds": seconds, **kept}


if __name__ == "__main__":
    settings = sys.argv[1:] or WITHOUT
    record(
        "proofs", {s.name: {f"without {w}": measure(s, w) for w in settings} for s in (paxos, abd)}
    )
