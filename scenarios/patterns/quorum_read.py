"""Three copies written and two read, out of five, need not overlap."""

from dataclasses import dataclass, field

import worldline as wl

REPLICAS = ("r1", "r2", "r3", "r4", "r5")


@dataclass(frozen=True)
class Put:
    version: int


@dataclass(frozen=True)
class Get:
    pass


@dataclass(frozen=True)
class Have:
    version: int


@dataclass(frozen=True)
class Wrote:
    version: int


@dataclass(frozen=True)
class Read:
    version: int


@dataclass
class Replica:
    version: int = 0

    def on_message(self, ctx: wl.Context, body: Put | Get) -> None:
        if isinstance(body, Put):
            self.version = max(self.version, body.version)
        ctx.send(ctx.sender, Have(self.version))


@dataclass
class Client:
    """Asks every replica, and takes the newest version among the first `quorum` answers."""

    quorum: int
    result: type[Wrote] | type[Read]
    answers: list[int] = field(default_factory=list)

    def on_message(self, ctx: wl.Context, body: Put | Get | Have) -> None:
        if not isinstance(body, Have):
            for replica in REPLICAS:
                ctx.send(replica, body)
        elif len(self.answers) < self.quorum:
            self.answers.append(body.version)
            if len(self.answers) == self.quorum:
                ctx.decide(self.result(max(self.answers)))


@wl.invariant("read.sees_the_write")
def sees_the_write(trace: wl.Trace) -> bool:
    began = trace.truth(Get)[0].time
    written = [write.body.version for write in trace.decisions(Wrote) if write.time < began]
    return all(read.body.version >= max(written, default=0) for read in trace.decisions(Read))


@wl.sometimes("read.returns_the_write")
def returns_the_write(trace: wl.Trace) -> bool:
    return any(read.body.version == 1 for read in trace.decisions(Read))


@wl.scenario
def quorum_read(world: wl.World, read_quorum: int = 2) -> None:
    world.role("writer", Client(3, Wrote))
    world.role("reader", Client(read_quorum, Read))
    for position, name in enumerate(REPLICAS):
        world.role(name, Replica())
        world.link(name, "reader", latency=1 + (position + 2) % 5)
    world.observe("writer", Put(1), at=1)
    world.observe("reader", Get(), at=6)
    world.allow(wl.Drop(), wl.Delay(up_to=6), budget=2)
    world.check(sees_the_write, returns_the_write)
    world.stop(at=30)


@wl.scenario
def fixed(world: wl.World) -> None:
    quorum_read(world, read_quorum=3)
