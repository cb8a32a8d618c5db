"""Distributed garbage collection by dirty and clean calls, as in Network Objects and Java RMI. The
owner ignores the calls' sequence numbers, so a late clean call cancels a newer dirty call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import worldline as wl

CLIENTS = ("c1", "c2", "c3")
FIRST_HOLDERS = {"cursor": "c1", "session": "c2"}
HOPS = 9
USE_TIME = 8
RETRY = 6


@dataclass(frozen=True)
class Call:
    subject: str
    sequence: int


@dataclass(frozen=True)
class Dirty(Call):
    """The sender holds the object."""


@dataclass(frozen=True)
class Clean(Call):
    """The sender no longer holds the object."""


@dataclass(frozen=True)
class Copy(Call):
    """Passes a reference on. The sender keeps its own until this is acknowledged."""


@dataclass(frozen=True)
class Ack:
    call: Call


@dataclass
class Owner:
    checks_sequence: bool
    dirty_sets: dict[str, set[str]]
    latest: dict[tuple[str, str], int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, call: Call) -> None:
        stale = call.sequence <= self.latest.get((call.subject, ctx.sender), -1)
        if call.subject in self.dirty_sets and not (stale and self.checks_sequence):
            self.latest[call.subject, ctx.sender] = call.sequence
            holders = self.dirty_sets[call.subject]
            if isinstance(call, Dirty):
                holders.add(ctx.sender)
            else:
                holders.discard(ctx.sender)
            if not holders:
                del self.dirty_sets[call.subject]
        ctx.send(ctx.sender, Ack(call))


@dataclass
class Client:
    """Registers a reference, uses it, passes it on and cleans it: one call at a time for each."""

    previous: str
    next: str
    held: set[str]
    hops: dict[str, int] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        for reference in sorted(self.held):
            ctx.set_timer(reference, after=USE_TIME)

    def call(self, ctx: wl.Context, call: Call) -> None:
        self.calls[call.subject] = call
        ctx.send(self.next if isinstance(call, Copy) else "owner", call)
        ctx.set_timer(call.subject, after=RETRY)

    def on_timer(self, ctx: wl.Context, reference: str) -> None:
        hop = self.hops.get(reference, 0)
        if reference in self.calls:
            self.call(ctx, self.calls[reference])
        elif reference in self.held and hop < HOPS:
            self.call(ctx, Copy(reference, hop + 1))

    def on_message(self, ctx: wl.Context, body: Copy | Ack) -> None:
        if isinstance(body, Copy):
            self.on_copy(ctx, body)
        elif self.calls.get(body.call.subject) == body.call:
            self.on_ack(ctx, self.calls.pop(body.call.subject))

    def on_copy(self, ctx: wl.Context, copy: Copy) -> None:
        reference = copy.subject
        if copy.sequence <= self.hops.get(reference, 0):
            if not isinstance(self.calls.get(reference), Dirty):
                ctx.send(self.previous, Ack(copy))
        elif reference not in self.calls:
            self.hops[reference] = copy.sequence
            self.call(ctx, Dirty(reference, copy.sequence))

    def on_ack(self, ctx: wl.Context, call: Call) -> None:
        ctx.cancel_timer(call.subject)
        if isinstance(call, Dirty):
            self.held.add(call.subject)
            ctx.send(self.previous, Ack(Copy(call.subject, call.sequence)))
            ctx.set_timer(call.subject, after=USE_TIME)
        elif isinstance(call, Copy):
            self.held.remove(call.subject)
            self.call(ctx, Clean(call.subject, call.sequence))


@wl.always("references.never_dangle")
def never_dangle(roles: Mapping[str, Any]) -> bool:
    return all(roles[name].held <= roles["owner"].dirty_sets.keys() for name in CLIENTS)


def build(world: wl.World, checks_sequence: bool) -> None:
    dirty_sets = {reference: {holder} for reference, holder in FIRST_HOLDERS.items()}
    world.role("owner", Owner(checks_sequence, dirty_sets))
    for index, name in enumerate(CLIENTS):
        held = {reference for reference, holder in FIRST_HOLDERS.items() if holder == name}
        world.role(name, Client(CLIENTS[index - 1], CLIENTS[(index + 1) % len(CLIENTS)], held))
    messages = wl.Drop(), wl.Delay(up_to=16), wl.Duplicate(up_to=12)
    world.allow(*messages, wl.Pause(up_to=12), wl.Partition(up_to=12), budget=3)
    world.check(never_dangle)
    world.stop(at=180)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, checks_sequence=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, checks_sequence=True)
