"""Prices in SQLite behind a Redis cache, which is invalidated by a delayed double delete. A fill
that is slower than the second delete leaves an old price in the cache for good."""

import asyncio
import contextlib
import sqlite3

import aiohttp
from aiohttp import web
from redis.asyncio import Redis

import worldline as wl

SECOND_DELETE = 0.04
# A miss takes a lease, as in Memcache. A delete ends the lease, and the fill is then refused.
FILL_UNDER_LEASE = """
if redis.call('get', KEYS[2]) == ARGV[2] then redis.call('set', KEYS[1], ARGV[1]) end
"""


async def serve(*routes: web.RouteDef) -> None:
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, port=8000).start()
    await asyncio.Event().wait()


async def catalogue() -> None:
    cache = Redis(host="cache")
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("create table prices (item text primary key, price int)")
    db.execute("insert into prices values ('tea', 10), ('jam', 20)")

    async def read(request: web.Request) -> web.Response:
        item = request.match_info["item"]
        [(price,)] = db.execute("select price from prices where item = ?", [item])
        return web.json_response(price)

    async def write(request: web.Request) -> web.Response:
        item, price = request.match_info["item"], int(request.query["price"])
        db.execute("update prices set price = ? where item = ?", [price, item])
        await cache.delete(item, f"lease:{item}")
        await asyncio.sleep(SECOND_DELETE)
        await cache.delete(item, f"lease:{item}")
        wl.context().disk[item] = price
        return web.Response(status=204)

    await serve(web.get("/prices/{item}", read), web.put("/prices/{item}", write))


async def storefront(leases: bool, items: tuple[str, ...]) -> None:
    """Shows one item after another. An item that cannot be loaded is left out."""
    cache = Redis(host="cache")
    async with aiohttp.ClientSession("http://catalogue:8000", raise_for_status=True) as session:

        async def fill(item: str, token: str) -> None:
            if leases:
                await cache.set(f"lease:{item}", token)
            async with session.get(f"/prices/{item}") as response:
                price = await response.text()
            if leases:
                await cache.eval(FILL_UNDER_LEASE, 2, item, f"lease:{item}", price, token)
            else:
                await cache.set(item, price)

        for view, item in enumerate(items):
            if await cache.get(item) is None:
                with contextlib.suppress(aiohttp.ClientError):
                    await fill(item, f"{wl.context().name}-{view}")
            await asyncio.sleep(0.025)
    await cache.aclose()


async def merchant() -> None:
    async with aiohttp.ClientSession("http://catalogue:8000") as session:
        for item, price in (("tea", 11), ("jam", 21)):
            async with session.put(f"/prices/{item}", params={"price": price}):
                await asyncio.sleep(0.01)


@wl.invariant("cache.not_stale")
def not_stale(trace: wl.Trace) -> None:
    for item, price in trace.disk("catalogue").items():
        cached = trace.state("cache").query("GET", item)
        assert cached is None or int(cached) == price, f"{item} is {price}, and cached as {cached}"


def build(world: wl.World, leases: bool) -> None:
    world.redis("cache")
    world.process("catalogue", catalogue, daemon=True)
    world.process("web", storefront, leases, ("jam", "tea") * 3, at=2)
    world.process("mobile", storefront, leases, ("jam", "jam", "tea", "jam"), at=20)
    world.process("merchant", merchant, at=52)
    world.allow(wl.Delay(up_to=35), wl.Hold(up_to=35), wl.HttpError(503), budget=3)
    world.check(not_stale)
    world.stop(at=400)


@wl.scenario(tick="ms")
def broken(world: wl.World) -> None:
    build(world, leases=False)


@wl.scenario(tick="ms")
def fixed(world: wl.World) -> None:
    build(world, leases=True)
