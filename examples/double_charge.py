"""An httpx client retries a POST that timed out, and an aiohttp server takes the payment twice."""

import asyncio
import uuid
from dataclasses import dataclass

import httpx
from aiohttp import web

import worldline as wl


@dataclass(frozen=True)
class Charged:
    subject: str


async def payments() -> None:
    seen: set[str] = set()

    async def charge(request: web.Request) -> web.Response:
        order = (await request.json())["order"]
        key = request.headers.get("Idempotency-Key")
        if key not in seen:
            wl.context().decide(Charged(order))
        if key is not None:
            seen.add(key)
        return web.Response(text="paid")

    app = web.Application()
    app.router.add_post("/charge", charge)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=8080).start()
    await asyncio.Event().wait()


async def shop(sends_key: bool) -> None:
    headers = {"Idempotency-Key": str(uuid.uuid4())} if sends_key else {}
    # Loading the system's certificates takes longer than the whole world, and this is plain HTTP.
    async with httpx.AsyncClient(timeout=0.02, verify=False, trust_env=False) as client:
        for _ in range(3):
            try:
                await client.post(
                    "http://payments:8080/charge", json={"order": "order-1"}, headers=headers
                )
                return
            except httpx.TransportError:
                await asyncio.sleep(0.005)


@wl.invariant("charge.exactly_once")
def exactly_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Charged)) == 1


@wl.scenario
def double_charge(world: wl.World, sends_key: bool = False) -> None:
    world.process("payments", payments)
    world.process("shop", shop, sends_key)
    world.allow(wl.Delay(up_to=30), budget=1)
    world.check(exactly_once)
    world.stop(at=500)


@wl.scenario
def fixed(world: wl.World) -> None:
    double_charge(world, sends_key=True)
