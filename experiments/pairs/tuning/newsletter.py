"""An unsubscription passes its subscription in a broker, and the reader is still mailed."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins


@dataclass(frozen=True)
class Join:
    subject: str


@dataclass(frozen=True)
class Leave:
    subject: str


@dataclass(frozen=True)
class Mailed:
    subject: str


class Forwarder(Node):
    to: str

    def join(self, ctx: wl.Context, body: Join | Leave) -> None:
        ctx.send(self.to, body)

    leave = join


class Mailer(Node):
    remembers: bool
    readers: frozenset[str] = frozenset()
    gone: frozenset[str] = frozenset()

    def begin(self, ctx: wl.Context) -> None:
        ctx.set_timer("mail", after=70)

    def join(self, ctx: wl.Context, join: Join) -> None:
        self.readers |= {join.subject} - self.gone

    def leave(self, ctx: wl.Context, leave: Leave) -> None:
        self.readers -= {leave.subject}
        if self.remembers:
            self.gone |= {leave.subject}

    def mail(self, ctx: wl.Context) -> None:
        for reader in sorted(self.readers):
            ctx.decide(Mailed(reader))


@wl.invariant("mail.not_after_leaving")
def not_after_leaving(trace: wl.Trace) -> bool:
    left = {fact.subject for fact in trace.truth(Leave)}
    return left.isdisjoint(mailed.subject for mailed in trace.decisions(Mailed))


def declare(world: wl.World, is_immune: bool) -> None:
    site, broker = Forwarder(to="broker"), Forwarder(to="mailer")
    cast(world, 80, site=site, broker=broker, mailer=Mailer(remembers=is_immune))
    for at, body in enumerate((Join("a"), Join("b"), Join("c"), Leave("b"), Join("d"))):
        world.observe("site", body, at=10 + 4 * at)
    world.allow(wl.Delay(up_to=12), budget=2)
    world.check(not_after_leaving)


broken, immune = twins(declare)
