"""In httpcore 1.0.2, one request that meets its deadline can hang every later one on its pool.

Reported as encode/httpcore#830 and #785. The pool was reworked in #880, and 1.0.3 passes.
"""

import asyncio

import anyio
import httpcore

import worldline as wl


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def server() -> None:
    await (await asyncio.start_server(serve, port=80)).serve_forever()


async def crawler() -> None:
    async with httpcore.AsyncConnectionPool(max_connections=1) as pool:
        with anyio.move_on_after(0.01):
            await pool.request("GET", "http://site/first")
        response = await pool.request("GET", "http://site/second")
        assert response.content == b"ok"


@wl.scenario
def pool_cancel(world: wl.World) -> None:
    world.process("site", server)
    world.process("crawler", crawler)
    world.allow(wl.Delay(up_to=12), wl.Wake(), budget=1)
    world.stop(at=1000)
