"""A tally closes its hour by the clock, and leaves out a sale that was still on its way."""

from dataclasses import dataclass, field

import worldline as wl

TILLS, CLOSES = ("north", "south"), 20


@dataclass(frozen=True)
class Sale:
    cents: int


@dataclass(frozen=True)
class Closed:
    sales: int  # How many this till made in the hour.


@dataclass(frozen=True)
class Total:
    cents: int


@dataclass
class Till:
    sales: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("close", after=CLOSES)

    def on_message(self, ctx: wl.Context, sale: Sale) -> None:
        self.sales += 1
        ctx.send("tally", sale)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("tally", Closed(self.sales))


@dataclass
class ByTheClock:
    """It allows two ticks for stragglers."""

    cents: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("close", after=CLOSES + 2)

    def on_message(self, ctx: wl.Context, body: Sale | Closed) -> None:
        if isinstance(body, Sale):
            self.cents += body.cents

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.decide(Total(self.cents))


@dataclass
class ByTheCount:
    """It waits until each till has closed, and as many sales have come as the tills made."""

    sales: list[int] = field(default_factory=list)
    made: list[int] = field(default_factory=list)

    def on_message(self, ctx: wl.Context, body: Sale | Closed) -> None:
        if isinstance(body, Sale):
            self.sales.append(body.cents)
        else:
            self.made.append(body.sales)
        if len(self.made) == len(TILLS) and sum(self.made) == len(self.sales):
            ctx.decide(Total(sum(self.sales)))


@wl.invariant("total.has_the_whole_hour")
def has_the_whole_hour(trace: wl.Trace) -> wl.Pass | wl.Fail:
    sales, totals = trace.as_observed_at("tally", CLOSES)(Sale), trace.decisions(Total)
    expected = Total(sum(sale.body.cents for sale in sales))
    if [total.body for total in totals] != [expected]:
        return wl.Fail(f"the hour's sales come to {expected.cents}", totals)
    return wl.Pass()


def declare(world: wl.World, tally: object) -> None:
    world.role("tally", tally)
    for name in TILLS:
        world.role(name, Till())
    for till, cents, at in (("north", 450, 3), ("south", 1200, 11), ("north", 300, 18)):
        world.observe(till, Sale(cents), at=at)
    world.allow(wl.Delay(up_to=6), budget=2)
    world.check(has_the_whole_hour)


@wl.scenario
def early_window(world: wl.World) -> None:
    declare(world, ByTheClock())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, ByTheCount())
