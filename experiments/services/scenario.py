"""Popular libraries, unchanged. Each client asks a server for the stock, which is 3."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import worldline as wl

HOME = "http://api:8000"
URL = f"{HOME}/stock"
FASTAPI = "python -m uvicorn fastapi_app:app --host 0.0.0.0"
FLASK = "python -m flask --app flask_app run --host 0.0.0.0 --port 8000"


def pair(line: str, client: Callable[..., Any], fault: Any = None) -> Any:
    def declare(world: wl.World) -> None:
        world.command("api", line)
        world.process("client", client, after="api:8000")
        world.allow(fault or wl.Delay(up_to=20), budget=1)
        world.check(finishes)
        world.stop(at=500)

    return wl.scenario(declare)


@wl.invariant("finishes")
def finishes(trace: wl.Trace) -> bool:
    return bool(trace.state("client").done)


async def ask_httpx() -> None:
    import httpx

    async with httpx.AsyncClient(verify=False) as client:
        for _ in range(3):
            assert (await client.get(URL)).json() == {"left": 3}


def ask_requests() -> None:
    import requests

    assert requests.get(URL, timeout=1).json() == {"left": 3}


def ask_urllib3() -> None:
    import urllib3

    assert urllib3.PoolManager().request("GET", URL).json() == {"left": 3}


async def ask_aiohttp() -> None:
    import aiohttp

    async with aiohttp.ClientSession() as session, session.get(URL) as response:
        assert await response.json() == {"left": 3}


async def ask_websockets() -> None:
    from websockets.asyncio.client import connect

    async with connect("ws://api:8000") as peer:
        assert await peer.recv() == "3"


def ask_redis() -> None:
    import redis

    assert redis.Redis("api", 8000).get("stock") == b"3"


async def ask_redis_asyncio() -> None:
    import redis.asyncio

    async with redis.asyncio.Redis(host="api", port=8000) as client:
        assert await client.get("stock") == b"3"


def ask_sqlalchemy() -> None:
    import sqlalchemy

    with sqlalchemy.create_engine(f"sqlite:///{wl.folder()}/a.db").begin() as database:
        database.exec_driver_sql("create table stock as select 3")
        ask_requests()
        assert database.exec_driver_sql("select * from stock").scalar() == 3


async def ask_aiosqlite() -> None:
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(f"sqlite+aiosqlite:///{wl.folder()}/a.db")
    async with engine.begin() as database:
        await database.exec_driver_sql("create table stock as select 3")
        await ask_aiohttp()
        assert (await database.exec_driver_sql("select * from stock")).scalar() == 3
    await engine.dispose()


def ask_tenacity() -> None:
    import tenacity

    tenacity.retry(wait=tenacity.wait_random(0, 0.05))(ask_requests)()


def ask_openai() -> None:
    import openai

    client = openai.OpenAI(base_url=f"{HOME}/v1", api_key="example")
    assert client.chat.completions.create(model="m", messages=[]).choices[0].message.content == "3"


async def ask_mcp() -> None:
    import mcp

    async with mcp.Client(f"{HOME}/mcp") as client:
        assert (await client.call_tool("stock", {})).content[0].text == "3"


def buy_twice() -> None:
    import requests

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(requests.post, [f"{HOME}/buy"] * 2))
    assert requests.get(URL).json() == {"left": 1}


fastapi_httpx = pair(FASTAPI + " --loop asyncio", ask_httpx)
fastapi_uvloop = pair(FASTAPI + " --loop uvloop", ask_httpx)
starlette_requests = pair("python -m uvicorn starlette_app:app --host 0.0.0.0", ask_requests)
flask_urllib3 = pair(FLASK, ask_urllib3)
django_requests = pair("python django_app.py runserver 0.0.0.0:8000 --noreload", ask_requests)
aiohttp_both = pair("python aiohttp_app.py", ask_aiohttp)
websockets_both = pair("python websockets_app.py", ask_websockets)
redis_blocking = pair("python redis_app.py", ask_redis)
redis_asyncio = pair("python redis_app.py", ask_redis_asyncio)
sqlalchemy_sqlite3 = pair(FLASK, ask_sqlalchemy)
sqlalchemy_aiosqlite = pair(FLASK, ask_aiosqlite)
tenacity_reset = pair(FLASK, ask_tenacity, wl.Reset())
openai_sdk = pair(FASTAPI, ask_openai)
mcp_sdk = pair("python mcp_app.py", ask_mcp)
waitress_requests = pair("python -m waitress --port=8000 flask_app:app", ask_requests)
lost_update = pair(FLASK, buy_twice, wl.Preempt(roles=["api"]))
