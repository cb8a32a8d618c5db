"""A cancellation overtakes its booking, is ignored as unknown, and the seat stays booked."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Book:
    subject: str


@dataclass(frozen=True)
class Cancel:
    subject: str


class Agency:
    def on_message(self, ctx: wl.Context, body: Book | Cancel) -> None:
        ctx.send("airline", body)


@dataclass
class Airline:
    keeps_tombstones: bool
    booked: set[str] = field(default_factory=set)
    cancelled: set[str] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, body: Book | Cancel) -> None:
        if isinstance(body, Cancel):
            self.booked.discard(body.subject)
            if self.keeps_tombstones:
                self.cancelled.add(body.subject)
        elif body.subject not in self.cancelled:
            self.booked.add(body.subject)


@wl.invariant("seat.free_once_cancelled")
def free_once_cancelled(trace: wl.Trace) -> bool:
    cancelled = {fact.subject for fact in trace.truth(Cancel)}
    return cancelled.isdisjoint(trace.state("airline").booked)


@wl.sometimes("seat.booked")
def booked(trace: wl.Trace) -> bool:
    return bool(trace.state("airline").booked)


@wl.scenario
def overtaken_cancel(world: wl.World, keeps_tombstones: bool = False) -> None:
    world.role("agency", Agency())
    world.role("airline", Airline(keeps_tombstones))
    for at, body in enumerate((Book("3A"), Book("7C"), Cancel("7C"), Book("9F"))):
        world.observe("agency", body, at=1 + 3 * at)
    world.allow(wl.Reorder(), budget=2)
    world.check(free_once_cancelled, booked)


@wl.scenario
def fixed(world: wl.World) -> None:
    overtaken_cancel(world, keeps_tombstones=True)
