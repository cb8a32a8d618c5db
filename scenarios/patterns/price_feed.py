"""An old price overtakes a new one, and the till keeps the old."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Price:
    subject: str
    version: int
    pence: int


class Catalogue:
    def on_message(self, ctx: wl.Context, price: Price) -> None:
        ctx.send("till", price)


@dataclass
class Till:
    compares_versions: bool
    prices: dict[str, Price] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, price: Price) -> None:
        known = self.prices.get(price.subject, price)
        if not self.compares_versions or price.version >= known.version:
            self.prices[price.subject] = price


@wl.invariant("price.converges")
def converges(trace: wl.Trace) -> wl.Pass | wl.Fail:
    for item, last in {fact.subject: fact for fact in trace.truth(Price)}.items():
        if trace.state("till").prices.get(item) != last.body:
            return wl.Fail(f"the till ends with an old price for {item}", [last])
    return wl.Pass()


@wl.scenario
def price_feed(world: wl.World, compares_versions: bool = False) -> None:
    world.role("catalogue", Catalogue())
    world.role("till", Till(compares_versions))
    for position, item in enumerate(("tea", "milk", "bread", "eggs", "rice", "salt")):
        world.observe("catalogue", Price(item, 1, 120 + position), at=3 * position)
    world.observe("catalogue", Price("bread", 2, 99), at=18)
    world.allow(wl.Delay(up_to=15), budget=1)
    world.check(converges)
    world.stop(at=60)


@wl.scenario
def fixed(world: wl.World) -> None:
    price_feed(world, compares_versions=True)
