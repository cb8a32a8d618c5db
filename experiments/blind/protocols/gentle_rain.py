"""GentleRain's causal consistency, in which a partition stamps a write without waiting for its
clock to pass the write's dependency. A remote reader can then see an effect before its cause."""

from dataclasses import dataclass, field

import worldline as wl

KEYS = ("photo", "album")
WRITES = 10
NEVER = -100


@dataclass(frozen=True)
class Put:
    value: int
    dependency: int


@dataclass(frozen=True)
class Version:
    value: int
    time: int


@dataclass(frozen=True)
class Heartbeat:
    """Every version from before `time` has been sent."""

    time: int


@dataclass(frozen=True)
class Get:
    stable_time: int


@dataclass(frozen=True)
class Got:
    key: str
    value: int
    stable_time: int


@dataclass
class HomePartition:
    key: str
    waits_for_clock: bool
    waiting: Put | None = None

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("heartbeat", after=5)

    def on_message(self, ctx: wl.Context, put: Put) -> None:
        if self.waits_for_clock and ctx.now <= put.dependency:
            self.waiting = put
            return ctx.set_timer("put", after=max(1, put.dependency + 1 - ctx.now))
        version = Version(put.value, ctx.now)
        ctx.send(f"remote-{self.key}", version)
        ctx.send("writer", version)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "heartbeat":
            ctx.send(f"remote-{self.key}", Heartbeat(ctx.now))
            ctx.set_timer("heartbeat", after=5)
        elif self.waiting:
            self.on_message(ctx, self.waiting)


@dataclass
class RemotePartition:
    """Shows a version once both remote partitions have received all that is as old."""

    key: str
    peer: str
    versions: list[Version] = field(default_factory=list)
    heard: dict[str, int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Version | Heartbeat | Get) -> None:
        if isinstance(body, Version):
            self.versions.append(body)
        elif isinstance(body, Heartbeat):
            self.heard[ctx.sender] = max(self.heard.get(ctx.sender, NEVER), body.time)
            if ctx.sender != self.peer:
                ctx.send(self.peer, body)
        else:
            heard = min(self.heard.get(name, NEVER) for name in (f"home-{self.key}", self.peer))
            stable = max(heard, body.stable_time)
            visible = [version.value for version in self.versions if version.time < stable]
            ctx.send(ctx.sender, Got(self.key, max(visible, default=0), stable))


@dataclass
class Writer:
    """Writes 1, 2, 3 and on to the two keys in turn, so each value depends on the one before."""

    due: int = 0
    last: Version = Version(0, NEVER)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("write", after=3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.due += 1
        if self.due == self.last.value + 1:
            self.put(ctx)
        if self.due < WRITES:
            ctx.set_timer("write", after=8)

    def on_message(self, ctx: wl.Context, version: Version) -> None:
        self.last = version
        if self.due > version.value:
            self.put(ctx)

    def put(self, ctx: wl.Context) -> None:
        ctx.send(f"home-{KEYS[self.last.value % 2]}", Put(self.last.value + 1, self.last.time))


@dataclass
class Reader:
    stable_time: int = NEVER
    reads: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("read", after=6)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send(f"remote-{KEYS[self.reads % 2]}", Get(self.stable_time))

    def on_message(self, ctx: wl.Context, got: Got) -> None:
        ctx.decide(got)
        self.stable_time, self.reads = got.stable_time, self.reads + 1
        ctx.set_timer("read", after=1)


@wl.invariant("reads.causal")
def causal(trace: wl.Trace) -> None:
    newest = 0
    for got in (event.body for event in trace.decisions(Got)):
        assert got.value >= newest - 1, f"the {got.key} was {got.value} after {newest} was seen"
        newest = max(newest, got.value)


def build(world: wl.World, waits_for_clock: bool) -> None:
    for key, other in (KEYS, KEYS[::-1]):
        world.role(f"home-{key}", HomePartition(key, waits_for_clock))
        world.role(f"remote-{key}", RemotePartition(key, peer=f"remote-{other}"))
        world.link(f"home-{key}", f"remote-{key}", latency=4, ordered=True)
    world.role("writer", Writer())
    world.role("reader", Reader())
    stalls = wl.Delay(up_to=10), wl.Hold(up_to=12), wl.Pause(up_to=10)
    world.allow(*stalls, wl.Skew(up_to=5), budget=3)
    world.check(causal)
    world.stop(at=95)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, waits_for_clock=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, waits_for_clock=True)
