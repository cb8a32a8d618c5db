"""Updates to a name reach two caches through a relay, and an old one lands last."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins

CACHES = ("east", "west")


@dataclass(frozen=True)
class Change:
    subject: str
    address: int


@dataclass(frozen=True)
class Notify:
    subject: str
    address: int
    serial: int


class Primary(Node):
    serial = 0

    def change(self, ctx: wl.Context, change: Change) -> None:
        self.serial += 1
        ctx.send("relay", Notify(change.subject, change.address, self.serial))


class Relay(Node):
    def notify(self, ctx: wl.Context, notify: Notify) -> None:
        for cache in CACHES:
            ctx.send(cache, notify)


class Cache(Node):
    compares: bool

    def begin(self, ctx: wl.Context) -> None:
        self.records: dict[str, Notify] = {}

    def notify(self, ctx: wl.Context, notify: Notify) -> None:
        old = self.records.get(notify.subject)
        if old is None or notify.serial > old.serial or not self.compares:
            self.records[notify.subject] = notify


@wl.invariant("caches.converge")
def converge(trace: wl.Trace) -> bool:
    wanted = {fact.subject: fact.body.address for fact in trace.truth(Change)}
    held = (trace.state(cache).records for cache in CACHES)
    return all({name: r.address for name, r in records.items()} == wanted for records in held)


def declare(world: wl.World, is_immune: bool) -> None:
    east, west = Cache(compares=is_immune), Cache(compares=is_immune)
    cast(world, 90, primary=Primary(), relay=Relay(), east=east, west=west)
    for at, name in enumerate(("mail", "www", "shop", "api", "www", "blog")):
        world.observe("primary", Change(name, at), at=12 + 4 * at)
    world.allow(wl.Delay(up_to=16), wl.Duplicate(up_to=4), budget=2)
    world.check(converge)


broken, immune = twins(declare)
