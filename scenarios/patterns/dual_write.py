"""A service saves an order and then announces it, and a crash in between loses the news."""

from dataclasses import dataclass

import worldline as wl


@dataclass(frozen=True)
class Order:
    subject: str


@dataclass(frozen=True)
class Ship:
    subject: str


class Orders:
    def on_message(self, ctx: wl.Context, order: Order) -> None:
        ctx.disk[order.subject] = "saved"
        ctx.send("warehouse", Ship(order.subject))


class WithOutbox:
    """The one write that saves an order also says that its news is owed."""

    def on_message(self, ctx: wl.Context, order: Order) -> None:
        ctx.disk[order.subject] = "owed"
        self.on_restart(ctx)

    def on_restart(self, ctx: wl.Context) -> None:
        for order in [order for order, status in ctx.disk.items() if status == "owed"]:
            ctx.send("warehouse", Ship(order))
            ctx.disk[order] = "saved"


class Warehouse:
    def on_message(self, ctx: wl.Context, ship: Ship) -> None:
        if ship.subject not in ctx.disk:
            ctx.disk[ship.subject] = "shipped"
            ctx.decide(ship)


@wl.invariant("order.shipped_if_saved")
def shipped_if_saved(trace: wl.Trace) -> bool:
    return sorted(ship.subject for ship in trace.decisions(Ship)) == sorted(trace.disk("orders"))


def declare(world: wl.World, orders: object) -> None:
    world.role("orders", orders)
    world.role("warehouse", Warehouse())
    world.observe("orders", Order("order-1"), at=2)
    world.observe("orders", Order("order-2"), at=9)
    world.allow(wl.Crash(roles=["orders"], restart_after=(1, 3), until=15), budget=2)
    world.check(shipped_if_saved)
    world.stop(at=25)


@wl.scenario
def dual_write(world: wl.World) -> None:
    declare(world, Orders())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, WithOutbox())
