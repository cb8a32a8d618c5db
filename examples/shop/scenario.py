"""An API, a worker, PostgreSQL and Redis. Each of three bugs has a scenario, and a fixed twin."""

import contextlib
import urllib.request
from pathlib import Path

import worldline as wl

ENV = {"DATABASE_URL": "postgresql://postgres@db/postgres", "REDIS_URL": "redis://queue"}


def customer(item: str, tries: int) -> None:
    url = f"http://api:8000/orders?reference={wl.context().name}&item={item}"
    for _ in range(tries):
        with contextlib.suppress(OSError):
            urllib.request.urlopen(url, data=b"", timeout=1).close()
            return


@wl.invariant("charged.once")
def charged_once(trace: wl.Trace) -> None:
    [(charges,)] = trace.state("db").query("select count(*) from charges")
    assert charges <= 1, f"one order was charged {charges} times"


@wl.invariant("never.oversold")
def never_oversold(trace: wl.Trace) -> None:
    [(sold,)] = trace.state("db").query("select count(*) from orders")
    assert sold <= 1, f"the one lamp was sold {sold} times"


@wl.invariant("orders.ship")
def orders_ship(trace: wl.Trace) -> None:
    left = trace.state("db").query("select id from orders except select order_id from shipments")
    assert not left, f"order {left[0][0]} was paid for, and never shipped"


def deploy(world: wl.World, package: str) -> None:
    world.postgres("db", setup=Path("schema.sql"))
    world.redis("queue")
    world.command("api", f"uvicorn {package}.api:app --host 0.0.0.0", env=ENV)
    world.command("worker", f"python -m {package}.worker", env=ENV)
    world.stop(at=3_000)


@wl.scenario(tick="ms")
def double_charge(world: wl.World, package: str = "shop") -> None:
    deploy(world, package)
    world.process("customer", customer, "mug", 2)
    world.allow(wl.HttpError(502), wl.Delay(up_to=1_500, on=["Request", "Response"]))
    world.check(charged_once)


@wl.scenario(tick="ms")
def oversold(world: wl.World, package: str = "shop") -> None:
    deploy(world, package)
    world.process("first", customer, "lamp", 1)
    world.process("second", customer, "lamp", 1, at=100)
    world.allow(wl.Delay(up_to=200))
    world.check(never_oversold)


@wl.scenario(tick="ms")
def lost_job(world: wl.World, package: str = "shop") -> None:
    deploy(world, package)
    world.process("customer", customer, "mug", 1)
    world.allow(wl.Crash(restart_after=100, roles=["api", "worker"], until=100))
    world.check(orders_ship)


@wl.scenario(tick="ms")
def double_charge_fixed(world: wl.World) -> None:
    double_charge(world, "mended")


@wl.scenario(tick="ms")
def oversold_fixed(world: wl.World) -> None:
    oversold(world, "mended")


@wl.scenario(tick="ms")
def lost_job_fixed(world: wl.World) -> None:
    lost_job(world, "mended")
