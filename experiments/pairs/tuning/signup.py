"""An account is saved and its mailbox is asked for next, and a crash leaves it without one."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins


@dataclass(frozen=True)
class Register:
    subject: str


@dataclass(frozen=True)
class Welcome:
    subject: str


@dataclass(frozen=True)
class Provision:
    subject: str


@dataclass(frozen=True)
class Mailbox:
    subject: str


class Site(Node):
    def register(self, ctx: wl.Context, register: Register) -> None:
        self.ask(ctx, register.subject)

    def ask(self, ctx: wl.Context, account: str) -> None:
        ctx.send("accounts", Register(account))
        ctx.set_timer(f"ask:{account}", after=9)

    def welcome(self, ctx: wl.Context, welcome: Welcome) -> None:
        ctx.cancel_timer(f"ask:{welcome.subject}")


class Accounts(Node):
    always_asks: bool

    def register(self, ctx: wl.Context, register: Register) -> None:
        is_new = register.subject not in ctx.disk
        ctx.disk[register.subject] = "active"
        if is_new or self.always_asks:
            ctx.send("mail", Provision(register.subject))
        ctx.send("site", Welcome(register.subject))


class Mail(Node):
    def provision(self, ctx: wl.Context, provision: Provision) -> None:
        ctx.decide(Mailbox(provision.subject))


@wl.invariant("account.has_a_mailbox")
def has_a_mailbox(trace: wl.Trace) -> bool:
    return {box.subject for box in trace.decisions(Mailbox)} == set(trace.disk("accounts"))


def declare(world: wl.World, is_immune: bool) -> None:
    cast(world, 90, site=Site(), accounts=Accounts(always_asks=is_immune), mail=Mail())
    world.observe("site", Register("first"), at=18)
    world.observe("site", Register("second"), at=31)
    world.allow(wl.Crash(roles=["accounts"], restart_after=(1, 5), until=50), budget=1)
    world.check(has_a_mailbox)


broken, immune = twins(declare)
