"""A kiosk asks again through a gateway when it hears nothing, and two tickets are printed."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, prompt, twins


@dataclass(frozen=True)
class Buy:
    subject: str


@dataclass(frozen=True)
class Issue:
    subject: str


@dataclass(frozen=True)
class Issued:
    subject: str


@dataclass(frozen=True)
class Ticket:
    subject: str


@dataclass(frozen=True)
class Receipt:
    subject: str


class Kiosk(Node):
    def buy(self, ctx: wl.Context, buy: Buy) -> None:
        self.ask(ctx, buy.subject)

    def ask(self, ctx: wl.Context, sale: str) -> None:
        ctx.send("gateway", Buy(sale))
        ctx.set_timer(f"ask:{sale}", after=11)

    def receipt(self, ctx: wl.Context, receipt: Receipt) -> None:
        ctx.cancel_timer(f"ask:{receipt.subject}")


class Gateway(Node):
    def buy(self, ctx: wl.Context, buy: Buy) -> None:
        ctx.send("office", Issue(buy.subject))

    def issued(self, ctx: wl.Context, issued: Issued) -> None:
        ctx.send("kiosk", Receipt(issued.subject))


class Office(Node):
    remembers: bool

    def issue(self, ctx: wl.Context, issue: Issue) -> None:
        if not (self.remembers and issue.subject in ctx.disk):
            ctx.disk[issue.subject] = True
            ctx.decide(Ticket(issue.subject))
        ctx.send(ctx.sender, Issued(issue.subject))


@wl.invariant("ticket.one_for_each_sale")
def one_for_each_sale(trace: wl.Trace) -> bool:
    sales = [ticket.subject for ticket in trace.decisions(Ticket)]
    return len(sales) == len(set(sales))


def declare(world: wl.World, is_immune: bool) -> None:
    cast(world, 100, kiosk=Kiosk(), gateway=Gateway(), office=Office(remembers=is_immune))
    for number in range(3):
        world.observe("kiosk", Buy(f"sale-{number}"), at=20 + 9 * number)
    world.allow(wl.Delay(up_to=15), budget=2)
    world.check(one_for_each_sale, prompt(Ticket, 45))


broken, immune = twins(declare)
