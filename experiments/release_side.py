"""One side of `release.py`. It runs under any release, and prints its answer as JSON."""

import asyncio
import contextlib
import importlib
import importlib.util
import json
import os
import socket
import sys
import threading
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
    world.check(wl.eventually("decisions")(lambda trace: len(trace.decisions()) % 5 > 0))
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


def serve(seed: int) -> None:
    """Add each request to a file, and answer with the file. The seed says when it syncs."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), open(wl.folder() / "log", "ab+", buffering=0) as log:
            while request := await reader.read(100):
                log.write(request)
                await asyncio.sleep(random.randrange(3) / 1000)
                if random.random() < 0.5:
                    os.fsync(log.fileno())
                log.seek(0)
                writer.write(log.read())
                wl.context().decide(Token("served", log.tell()))
        writer.close()

    async def main() -> None:
        await (await asyncio.start_server(answer, port=7000)).serve_forever()

    random = Random(seed)
    asyncio.run(main())


def ask(seed: int) -> None:
    """Two threads, each with a blocking socket."""

    def talk(random: Random) -> None:
        for _ in range(2):
            try:
                with socket.create_connection(("a", 7000), timeout=0.008) as connection:
                    connection.sendall(random.randbytes(random.randint(2, 5)))
                    size = len(connection.recv(100))
            except OSError as error:
                size = -len(type(error).__name__)
            wl.context().decide(Token("answered", size))
            time.sleep(random.randrange(3) / 1000)

    other = threading.Thread(target=talk, args=(Random(-seed),))
    other.start()
    talk(Random(seed))
    other.join()


def generated_processes(world: wl.World, seed: int) -> None:
    world.process("a", serve, seed)
    for number, name in enumerate(NAMES[1:3], 1):
        world.process(name, ask, 4 * seed + number, after="a:7000")
        world.link(name, "a", latency=1 + seed % number)
    world.check(
        wl.invariant("sizes")(lambda trace: all(d.body.hops > 0 for d in trace.decisions()))
    )
    world.stop(at=60)


def process_intervention(random: Random, events: list[wl.Event]) -> Json:
    role, at, amount = random.choice(NAMES[:3]), random.randrange(1, 16), random.randint(1, 9)
    kind = random.choice("delay reset split wake pause crash power hold partition skew".split())
    sends = [event for event in events if event.kind == "send"]
    if kind in ("hold", "partition"):
        return {"kind": kind, "links": [[role, "a"], ["a", role]], "at": at, "for": amount}
    if kind in ("pause", "crash"):
        return {"kind": kind, "role": role, "at": at, "for": amount}
    if kind == "power":
        return {"kind": "crash", "role": "a", "at": at, "for": amount, "how": kind, "keeps": []}
    if kind == "skew" or not sends:
        return {"kind": "skew", "role": role, "by": amount}
    send = random.choice(sends)
    schema = type(send.body).__name__
    address = {"from": send.source, "to": send.to, "schema": schema, "subject": send.subject}
    amounts: Json = {"delay": {"by": amount}, "split": {"by": 1}, "wake": {"by": 1}}
    return {"kind": kind, **address, **amounts.get(kind, {})}


KINDS = {
    "roles": (generated, intervention),
    "processes": (generated_processes, process_intervention),
}


def schedules(kind: str, count: str) -> list[Json]:
    """Each schedule grows one intervention at a time, aimed at the world that the others made."""
    declare, aim = KINDS[kind]
    worlds = []
    for seed in range(int(count)):
        random, scenario = Random(seed), wl.scenario(partial(declare, seed=seed // 5))
        schedule: list[Json] = []
        result = wl.replay(scenario)
        for _ in range(random.randint(1, 6)):
            more = [*schedule, aim(random, result.trace.events)]
            try:
                longer = wl.replay(scenario, more)
            except wl.InputError:  # That target is taken.
                continue
            if len(longer.unapplied) < len(more):  # A schedule of which nothing applies is stale.
                result, schedule = longer, more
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
    explorer = internal("Explorer", "worldline.search.explore")
    options = internal("Options", "worldline.search.options", "worldline.search.explore")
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
