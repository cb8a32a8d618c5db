"""Hermes, whose replicas validate a key without comparing timestamps. A late validation of one
write then exposes the next, while another replica still serves the old value."""

from dataclasses import dataclass, field

import worldline as wl

REPLICAS = ("n0", "n1", "n2", "n3")
KEYS = ("x", "y")
OPERATIONS = 18
LOSS_TIMEOUT = 10

Timestamp = tuple[int, str]


@dataclass(frozen=True)
class Invalidate:
    subject: str
    timestamp: Timestamp
    value: str


@dataclass(frozen=True)
class Ack:
    subject: str
    timestamp: Timestamp


@dataclass(frozen=True)
class Validate:
    subject: str
    timestamp: Timestamp


@dataclass
class Round:
    """A write, or the replay of one, that waits for every other replica."""

    write: Invalidate
    waiting: set[str]
    call: wl.Call | None


@dataclass
class Replica:
    """Serves one local client, which writes in every seventh operation and reads in the others."""

    index: int
    compares_timestamps: bool
    issued: int = 0
    stalled: wl.Call | None = None
    latest: dict[str, Invalidate] = field(default_factory=dict)
    invalid: set[str] = field(default_factory=set)
    rounds: dict[str, Round] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        self.latest = {key: Invalidate(key, (0, ""), "") for key in KEYS}
        ctx.set_timer("client", after=1 + self.index)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "client":
            self.issue(ctx)
        elif name in self.rounds:
            self.invalidate(ctx, self.rounds[name])
        elif name in self.invalid:
            self.coordinate(ctx, self.latest[name], None)

    def issue(self, ctx: wl.Context) -> None:
        self.issued += 1
        label, key = f"{ctx.name}-{self.issued}", KEYS[(self.issued + self.index // 2) % 2]
        writes = (self.issued + 2 * self.index) % 7 == 0
        self.stalled = wl.Call(label, "write" if writes else "read", label, key)
        ctx.decide(self.stalled)
        self.serve(ctx)

    def serve(self, ctx: wl.Context) -> None:
        call = self.stalled
        if call is None or call.key in self.invalid or call.key in self.rounds:
            return
        self.stalled, current = None, self.latest[call.key]
        if call.name == "read":
            return self.reply(ctx, call, current.value)
        write = Invalidate(call.key, (current.timestamp[0] + 1, ctx.name), call.argument)
        self.latest[call.key] = write
        self.invalid.add(call.key)
        self.coordinate(ctx, write, call)

    def reply(self, ctx: wl.Context, call: wl.Call, result: str | None) -> None:
        ctx.decide(wl.Return(call.subject, result))
        if self.issued < OPERATIONS:
            ctx.set_timer("client", after=5)

    def coordinate(self, ctx: wl.Context, write: Invalidate, call: wl.Call | None) -> None:
        self.rounds[write.subject] = Round(write, set(REPLICAS) - {ctx.name}, call)
        self.invalidate(ctx, self.rounds[write.subject])

    def invalidate(self, ctx: wl.Context, pending: Round) -> None:
        for replica in sorted(pending.waiting):
            ctx.send(replica, pending.write)
        ctx.set_timer(pending.write.subject, after=LOSS_TIMEOUT)

    def on_message(self, ctx: wl.Context, body: Invalidate | Ack | Validate) -> None:
        key, current = body.subject, self.latest[body.subject].timestamp
        if isinstance(body, Invalidate):
            if body.timestamp > current:
                self.latest[key] = body
                self.invalid.add(key)
                ctx.set_timer(key, after=LOSS_TIMEOUT)
            ctx.send(ctx.sender, Ack(key, body.timestamp))
        elif isinstance(body, Ack):
            self.on_ack(ctx, body)
        elif body.timestamp == current or not self.compares_timestamps:
            self.invalid.discard(key)
        self.serve(ctx)

    def on_ack(self, ctx: wl.Context, ack: Ack) -> None:
        pending = self.rounds.get(ack.subject)
        if pending is None or pending.write.timestamp != ack.timestamp:
            return
        pending.waiting.discard(ctx.sender)
        if pending.waiting:
            return
        del self.rounds[ack.subject]
        if pending.call:
            self.reply(ctx, pending.call, None)
        if self.latest[ack.subject] == pending.write:
            self.invalid.discard(ack.subject)
            for replica in sorted(set(REPLICAS) - {ctx.name}):
                ctx.send(replica, Validate(ack.subject, ack.timestamp))


def register(value: str, call: wl.Call) -> tuple[str, str | None]:
    return (call.argument, None) if call.name == "write" else (value, value)


def build(world: wl.World, compares_timestamps: bool) -> None:
    for index, name in enumerate(REPLICAS):
        world.role(name, Replica(index, compares_timestamps))
    messages = wl.Drop(), wl.Delay(up_to=20), wl.Duplicate(up_to=20)
    world.allow(*messages, wl.Hold(up_to=15), wl.Pause(up_to=15), budget=3)
    world.check(wl.linearizable(register, initial=""))
    world.stop(at=180)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, compares_timestamps=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, compares_timestamps=True)
