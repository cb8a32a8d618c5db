"""A transactional outbox in PostgreSQL, whose relay remembers the highest id that it has published.
Ids are drawn before commit, so the relay skips a row that commits after a higher one."""

import asyncio

import aiohttp
import asyncpg  # type: ignore[import-untyped]
from aiohttp import web

import worldline as wl

DATABASE = "postgresql://postgres@db/postgres?sslmode=disable"
SCHEMA = """
create table orders (reference text primary key);
create table outbox (id serial primary key, reference text, published boolean default false);
"""
PAST_THE_CURSOR = "select id, reference from outbox where id > {cursor} order by id"
UNPUBLISHED = "select id, reference from outbox where not published order by id"


async def till(first_sale: float) -> None:
    db = await asyncpg.connect(DATABASE)
    await asyncio.sleep(first_sale)
    for number in range(2):
        reference = f"{wl.context().name}-{number}"
        async with db.transaction():
            await db.execute("insert into orders values ($1)", reference)
            await db.execute("insert into outbox (reference) values ($1)", reference)
        await asyncio.sleep(0.09)
    await db.close()


async def relay(query: str) -> None:
    db = await asyncpg.connect(DATABASE)
    cursor = 0
    async with aiohttp.ClientSession("http://warehouse:8000") as warehouse:
        while True:
            for row_id, reference in await db.fetch(query.format(cursor=cursor)):
                try:
                    async with warehouse.put(f"/picks/{reference}", raise_for_status=True):
                        cursor = row_id
                except aiohttp.ClientError:
                    break
                await db.execute("update outbox set published = true where id = $1", cursor)
            await asyncio.sleep(0.03)


async def warehouse() -> None:
    async def pick(request: web.Request) -> web.Response:
        wl.context().disk[request.match_info["reference"]] = "picked"
        return web.Response(status=204)

    app = web.Application()
    app.router.add_put("/picks/{reference}", pick)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, port=8000).start()
    await asyncio.Event().wait()


@wl.eventually("orders.reach_the_warehouse")
def reach_the_warehouse(trace: wl.Trace) -> None:
    for (reference,) in trace.state("db").query("select reference from orders order by 1"):
        assert reference in trace.disk("warehouse"), f"{reference} was never published"


def build(world: wl.World, query: str) -> None:
    world.postgres("db", setup=SCHEMA)
    world.process("warehouse", warehouse, daemon=True)
    world.process("relay", relay, query, daemon=True)
    world.process("north", till, 0.005)
    world.process("south", till, 0.055)
    world.allow(wl.Delay(up_to=40), wl.Hold(up_to=40), wl.HttpError(503), budget=3)
    world.check(reach_the_warehouse)
    world.heal(at=220)
    world.stop(at=340)


@wl.scenario(tick="ms")
def broken(world: wl.World) -> None:
    build(world, PAST_THE_CURSOR)


@wl.scenario(tick="ms")
def fixed(world: wl.World) -> None:
    build(world, UNPUBLISHED)
