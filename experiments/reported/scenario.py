"""Bugs from the trackers of network libraries, each written as a user of the library would."""

import asyncio
import concurrent.futures
import contextlib
import http.server
import random
import socketserver
import time
from functools import partial
from typing import Any

import worldline as wl


def web_server() -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    http.server.ThreadingHTTPServer(("", 80), Handler).serve_forever(60)


def redis_server() -> None:
    """It confirms each subscription, and answers anything else with OK."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            while head := self.rfile.readline():
                words = [self.rfile.readline().strip() for _ in range(2 * int(head[1:]))][1::2]
                reply = b"+OK\r\n"
                if words[0].endswith(b"SUBSCRIBE"):
                    parts = (b"$%d\r\n%s\r\n" % (len(w), w.lower()) for w in words)
                    reply = b"*3\r\n%s:1\r\n" % b"".join(parts)
                self.wfile.write(reply)

    socketserver.ThreadingTCPServer(("", 6379), Handler).serve_forever(60)


def against(server: Any, client: Any, *faults: Any, budget: int = 1) -> Any:
    def declare(world: wl.World) -> None:
        world.process("server", server, daemon=True)
        world.process("other", server, daemon=True)
        world.process("client", client)
        world.allow(*faults, budget=budget)
        world.check(wl.invariant("client.finishes")(lambda trace: trace.state("client").done))
        world.stop(at=30_000)

    return wl.scenario(declare)


async def limited_connector() -> None:
    """One request is given up on. The others must still get the one connection."""
    import aiohttp

    async def fetch() -> None:
        async with session.get("http://server/") as response:
            await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as session:
        await asyncio.wait([asyncio.create_task(fetch()) for _ in range(3)])


async def websocket_server() -> None:
    from aiohttp import web

    async def receive(request: Any) -> Any:
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            assert message.data in PAGES, "a message came that nobody sent"
        return socket

    (application := web.Application()).router.add_get("/", receive)
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, port=80).start()
    await asyncio.Event().wait()


PAGES = tuple(random.Random(seed).randbytes(20_000).hex() for seed in range(2))


async def compressed_sends(together: bool) -> None:
    """Two tasks publish. Each message that arrives must be as it was sent."""
    import aiohttp

    async def publish(page: str) -> None:
        await socket.send_str(page)

    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect("http://server/", compress=15) as socket,
    ):
        for pages in [PAGES] if together else [PAGES[:1], PAGES[1:]]:
            await asyncio.wait([asyncio.create_task(publish(page)) for page in pages])


def shared_pool_manager() -> None:
    import urllib3

    manager = urllib3.PoolManager(num_pools=1)
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        list(threads.map(manager.request, ["GET"] * 2, ["http://server/", "http://other/"]))


async def blocking_pool() -> None:
    """The call may fail, but it must not hang."""
    import redis.asyncio

    pool = redis.asyncio.BlockingConnectionPool(host="server", max_connections=2, timeout=None)
    client = redis.asyncio.Redis(connection_pool=pool)
    with contextlib.suppress(redis.ConnectionError):
        await client.set("a", 1)


def subscriber() -> None:
    import redis
    from redis.backoff import ConstantBackoff
    from redis.retry import Retry

    retry: Any = {"retry": Retry(ConstantBackoff(1), 3), "retry_on_error": [redis.ConnectionError]}
    with (
        contextlib.suppress(redis.ConnectionError),
        redis.Redis("server", **retry).pubsub() as subscription,
    ):
        feed: Any = subscription
        feed.psubscribe("news.*")
        feed.get_message(timeout=1)
        time.sleep(0.1)  # It acts on what it heard.
        feed.punsubscribe("news.*")


aiohttp_9670 = against(web_server, limited_connector, wl.Cancel(roles=["client"]))
aiohttp_7859 = against(websocket_server, partial(compressed_sends, True), wl.Preempt())
aiohttp_11725 = against(
    websocket_server, partial(compressed_sends, False), wl.Cancel(roles=["client"])
)
urllib3_1252 = against(web_server, shared_pool_manager, wl.Preempt(roles=["client"]))
redis_3056 = against(redis_server, blocking_pool, wl.Reset())
redis_3640 = against(redis_server, subscriber, wl.Reset(), wl.Crash(1, roles=["server"], until=50))
