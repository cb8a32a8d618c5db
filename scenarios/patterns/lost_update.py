"""Two clerks each read a balance and write it back, and a slow one wipes out the other's sum."""

from dataclasses import dataclass

import worldline as wl


@dataclass(frozen=True)
class Deposit:
    cents: int


@dataclass(frozen=True)
class Read:
    subject: str


@dataclass(frozen=True)
class Balance:
    subject: str
    cents: int
    version: int


@dataclass(frozen=True)
class Write:
    subject: str
    cents: int
    version: int  # The one that was read.


@dataclass
class Clerk:
    cents: int = 0

    def on_message(self, ctx: wl.Context, body: Deposit | Balance) -> None:
        if isinstance(body, Deposit):
            self.cents = body.cents
            ctx.send("ledger", Read("savings"))
        else:
            ctx.send("ledger", Write("savings", body.cents + self.cents, body.version))


@dataclass
class Ledger:
    compares: bool
    cents: int = 0
    version: int = 0

    def on_message(self, ctx: wl.Context, body: Read | Write) -> None:
        if isinstance(body, Write) and (body.version == self.version or not self.compares):
            self.cents, self.version = body.cents, self.version + 1
            ctx.decide(body)
        else:
            ctx.send(ctx.sender, Balance(body.subject, self.cents, self.version))


@wl.invariant("balance.has_every_deposit")
def has_every_deposit(trace: wl.Trace) -> bool:
    deposited = sum(fact.body.cents for fact in trace.truth(Deposit))
    return bool(trace.decisions(Write).latest().cents == deposited)


@wl.scenario
def lost_update(world: wl.World, compares: bool = False) -> None:
    world.role("ledger", Ledger(compares))
    for name, cents, at in (("counter", 500, 1), ("website", 70, 8)):
        world.role(name, Clerk())
        world.observe(name, Deposit(cents), at=at)
    world.allow(wl.Delay(up_to=12, on=[Write]), budget=2)
    world.check(has_every_deposit)


@wl.scenario
def fixed(world: wl.World) -> None:
    lost_update(world, compares=True)
