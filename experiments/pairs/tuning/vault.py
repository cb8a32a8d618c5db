"""A vault opens on two keyholders' word, and counts one of them twice."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins

HOLDERS = ("manager", "auditor", "guard")


@dataclass(frozen=True)
class Wanted:
    subject: str


@dataclass(frozen=True)
class Consent:
    subject: str


@dataclass(frozen=True)
class Opened:
    subject: str


class Vault(Node):
    by_name: bool

    def begin(self, ctx: wl.Context) -> None:
        self.consents: dict[str, list[str]] = {}

    def wanted(self, ctx: wl.Context, wanted: Wanted) -> None:
        for holder in HOLDERS:
            ctx.send(holder, wanted)

    def consent(self, ctx: wl.Context, consent: Consent) -> None:
        given = self.consents.setdefault(consent.subject, [])
        if not (self.by_name and ctx.sender in given):
            given.append(ctx.sender)
            if len(given) == 2:
                ctx.decide(Opened(consent.subject))


class Holder(Node):
    allows: tuple[str, ...]

    def wanted(self, ctx: wl.Context, wanted: Wanted) -> None:
        if wanted.subject in self.allows:
            ctx.send("vault", Consent(wanted.subject))


@wl.invariant("vault.needs_two")
def needs_two(trace: wl.Trace) -> bool:
    return not trace.decisions(Opened)(subject="night")


def declare(world: wl.World, is_immune: bool) -> None:
    holders = {name: Holder(allows=("day", "night")[: 1 + (name == "guard")]) for name in HOLDERS}
    cast(world, 80, vault=Vault(by_name=is_immune), **holders)
    world.observe("vault", Wanted("day"), at=14)
    world.observe("vault", Wanted("night"), at=45)
    world.allow(wl.Duplicate(up_to=6), wl.Drop(), budget=2)
    world.check(needs_two)


broken, immune = twins(declare)
