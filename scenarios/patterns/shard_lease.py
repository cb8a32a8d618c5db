"""A shard's old owner flushes after its lease has passed to another."""

from dataclasses import dataclass

import worldline as wl

TERM = 20


@dataclass(frozen=True)
class Claim:
    pass


@dataclass(frozen=True)
class Lease:
    epoch: int


@dataclass(frozen=True)
class Flush:
    epoch: int


@dataclass(frozen=True)
class Health:
    free_megabytes: int


@dataclass
class Registry:
    epoch: int = 0
    expires: int = 0
    free_megabytes: int = 0

    def on_message(self, ctx: wl.Context, body: Claim | Health) -> None:
        if isinstance(body, Health):
            self.free_megabytes = body.free_megabytes
        elif ctx.now >= self.expires:
            self.epoch, self.expires = self.epoch + 1, ctx.now + TERM
            ctx.send(ctx.sender, Lease(self.epoch))


@dataclass
class Owner:
    """Claims the shard until it gets it, and flushes once, well inside its lease."""

    begins: int
    epoch: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("claim", after=self.begins)
        ctx.set_timer("health", after=5)

    def on_message(self, ctx: wl.Context, lease: Lease) -> None:
        self.epoch = lease.epoch
        ctx.cancel_timer("claim")
        ctx.set_timer("flush", after=8)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "flush":
            ctx.send("volume", Flush(self.epoch))
        else:
            ctx.send("registry", Claim() if name == "claim" else Health(900 - ctx.now))
            ctx.set_timer(name, after=5)


@dataclass
class Volume:
    fences: bool
    epoch: int = 0

    def on_message(self, ctx: wl.Context, flush: Flush) -> None:
        if flush.epoch >= self.epoch or not self.fences:
            self.epoch = flush.epoch
            ctx.decide(flush)


@wl.invariant("flush.never_goes_back")
def never_goes_back(trace: wl.Trace) -> bool:
    epochs = [decision.body.epoch for decision in trace.decisions(Flush)]
    return bool(epochs) and epochs == sorted(epochs)


@wl.scenario
def shard_lease(world: wl.World, fences: bool = False) -> None:
    world.role("registry", Registry())
    world.role("east", Owner(begins=1))
    world.role("west", Owner(begins=6))
    world.role("volume", Volume(fences))
    world.allow(wl.Delay(up_to=24), budget=1)
    world.check(never_goes_back)
    world.stop(at=70)


@wl.scenario
def fixed(world: wl.World) -> None:
    shard_lease(world, fences=True)
