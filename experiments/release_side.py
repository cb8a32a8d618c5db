"""One side of `release.py`. It runs under any release, and prints its answer as JSON."""

import importlib
import importlib.util
import json
import sys
import time
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import simpy

import worldline as wl

Json = dict[str, Any]
NAMES = ("a", "b", "c", "d")
NODES = 5
STOP = 14


def internal(name: str, *homes: str) -> Any:
    home = next(home for home in homes if importlib.util.find_spec(home))
    return getattr(importlib.import_module(home), name)


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


@dataclass(frozen=True)
class Token:
    subject: str
    hops: int


@dataclass
class Automaton:
    """What it does is a hash of its state, its input, and all that its ctx shows."""

    seed: int
    state: int = 0
    seen: list[int] = field(default_factory=list)

    def on_start(self, ctx: wl.Context) -> None:
        self.state = ctx.disk.get("state", 0)
        self.on_message(ctx, Token("p", 0))

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.on_message(ctx, Token(name, 1))

    def on_message(self, ctx: wl.Context, body: Token) -> None:
        self.seen.append(body.hops)
        shown = (
            ctx.now,
            ctx.sender,
            ctx.latest(Token, "q"),
            ctx.receipts[-2:],
            ctx.random.random(),
        )
        random = Random(zlib.crc32(repr((self.seed, self.state, body, shown)).encode()))
        self.state = random.randrange(4)
        for _ in range(random.randrange(5) if len(self.seen) < 9 else 0):
            action, name = random.randrange(7), random.choice("pq")
            if action < 3:
                ctx.send(random.choice(NAMES), Token(name, body.hops + 1))
            elif action == 3:
                ctx.decide(Token(name, self.state), because=ctx.receipts[-1:])
            elif action == 4:
                ctx.disk["state"] = self.state
            elif action == 5:
                ctx.set_timer(name, after=random.randrange(4))
            else:
                ctx.cancel_timer(name)
        assert random.random() > 0.004


def generated(world: wl.World, seed: int) -> None:
    random = Random(seed)
    for name in NAMES:
        world.role(name, Automaton(seed))
    for _ in range(4):
        link = random.choice(NAMES), random.choice(NAMES)
        world.link(*link, latency=random.randrange(4), ordered=random.random() < 0.4)
    world.observe("b", Token("q", 0), at=random.randrange(5))
    world.allow(wl.Revoke("a", Token("r", 0)))
    world.check(wl.invariant("state")(lambda t: t.state("a", at=6).state + len(t.disk("b")) < 4))
    world.check(wl.eventually("decisions")(lambda trace: len(trace.decisions()) % 5))
    world.stop(at=STOP)


def intervention(random: Random, events: list[wl.Event]) -> Json:
    role, at, amount = random.choice(NAMES), random.randrange(8), random.randint(1, 6)
    kind = random.choice("drop delay duplicate reorder corrupt pause crash cut skew revoke".split())
    sends = [event for event in events if event.kind == "send"]
    if kind == "cut":
        links = [[random.choice(NAMES), random.choice(NAMES)] for _ in range(4)]
        return {
            "kind": random.choice(["hold", "partition"]),
            "links": links,
            "at": at,
            "for": amount,
        }
    if kind == "revoke":
        return {"kind": kind, "role": "a", "body": "Token(subject='r', hops=0)", "at": at}
    if kind == "skew" or not sends:
        return {"kind": "skew", "role": role, "by": amount - 3}
    send = random.choice(sends)
    address = {
        "to": send.to,
        "schema": "Token",
        "subject": send.subject,
        "nth": random.choice([1, 1, 2]),
    }
    if kind in ("pause", "crash"):
        places: list[Json] = [
            {"role": role, "at": at},
            {"role": send.source, "after": "send", **address},
            {"role": role, "after": "disk", "subject": "state"},
            {"role": role, "after": "decide", "schema": "Token", "subject": "p"},
        ]
        forever = kind == "crash" and amount == 6
        return {"kind": kind, **random.choice(places), "for": None if forever else amount}
    amounts: Json = {"delay": {"by": amount}, "corrupt": {"field": "hops", "value": 9}}
    amounts["duplicate"] = amounts["delay"]
    return {"kind": kind, "from": send.source, **address, **amounts.get(kind, {})}


def schedules(count: str) -> list[Json]:
    """Each schedule grows one intervention at a time, aimed at the world that the others made."""
    worlds = []
    for seed in range(int(count)):
        random, scenario = Random(seed), wl.scenario(partial(generated, seed=seed // 5))
        schedule: list[Json] = []
        result = wl.replay(scenario)
        for _ in range(random.randint(1, 6)):
            more = [*schedule, intervention(random, result.trace.events)]
            try:
                result, schedule = wl.replay(scenario, more), more
            except wl.InputError:  # That target is taken.
                continue
        outcome = {name: result[name] for name in ("verdict", "failed", "digest", "unapplied")}
        worlds.append(outcome | {"applied": len(schedule) - len(result.unapplied)})
    return worlds


@dataclass
class Node:
    following: str

    def on_start(self, ctx: wl.Context) -> None:
        ctx.send(self.following, Token(ctx.name, 0))

    def on_message(self, ctx: wl.Context, token: Token) -> None:
        ctx.send(self.following, Token(token.subject, token.hops + 1))


def with_worldline(messages: int) -> Any:
    @wl.scenario
    def ring(world: wl.World) -> None:
        for n in range(NODES):
            world.role(f"n{n}", Node(f"n{(n + 1) % NODES}"))
        world.stop(at=messages // NODES)

    run = internal("Runner", "worldline.runner", "worldline.run.runner")(ring).replay(())
    assert len(run.log) == 2 * (messages + NODES)
    return run


def with_simpy(messages: int) -> None:
    """A process and a Store for each link. It keeps no trace; Worldline keeps a whole one."""
    env, delivered = simpy.Environment(), [0]
    stores = [simpy.Store(env) for _ in range(NODES)]

    def link(n: int) -> Generator[Any, Any, None]:
        while True:
            token = yield stores[n].get()
            yield env.timeout(1)
            delivered[0] += 1
            stores[(n + 1) % NODES].put(Token(token.subject, token.hops + 1))

    for n in range(NODES):
        stores[n].put(Token(f"n{n}", 0))
        env.process(link(n))
    env.run(until=messages // NODES + 1)
    assert delivered[0] == messages


def kernel(messages: str) -> Json:
    with_worldline(100)
    rivals = {"worldline": with_worldline, "simpy": with_simpy}
    return {name: seconds(partial(work, int(messages))) for name, work in rivals.items()}


def proofs(*names: str) -> Json:
    """The search alone, without the determinism check. Each scenario is loaded afresh."""
    explorer, options = (
        internal(name, "worldline.search.explore") for name in ("Explorer", "Options")
    )
    load = internal("load", "worldline.loader", "worldline.run.loader")

    def prove(scenario: Any, case: str) -> None:
        result = explorer(scenario, options(case=case, audit=False)).explore()
        assert result.evidence == "PROVED_WITHIN_MODEL"

    prove(load("checkout:fixed"), "default")
    return {
        f"{name} {case}": seconds(partial(prove, load(name), case))
        for name in names
        for case in load(name).cases
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
