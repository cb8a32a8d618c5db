"""Worlds a second with each real server, beside starting the same stack afresh for each run.

A world is two clients that each read and then write. It needs an idle machine.
"""

import time
from typing import Any

import psycopg
import redis

import worldline as wl
from experiments.common import record
from worldline.run.runner import Runner
from worldline.search.explore import Explorer, Options

WARM_UP, WORLDS, FRESH_RUNS = 30, 330, 5


def on_postgres() -> None:
    with psycopg.connect(host="server", user="postgres") as db:
        [(units,)] = db.execute("select units from stock").fetchall()
        db.execute("update stock set units = %s", [units - 1])


def on_redis() -> None:
    with redis.Redis("server") as cache:
        cache.set("units", int(cache.get("units") or 9) - 1)


@wl.scenario(tick="ms", cases={kind: {"kind": kind} for kind in ("postgres", "redis")})
def stock(world: wl.World, kind: str) -> None:
    if kind == "postgres":
        world.postgres("server", setup="create table stock as select 9 as units")
    else:
        world.redis("server")
    for name in ("one", "two"):
        world.process(name, on_postgres if kind == "postgres" else on_redis)
    world.allow(wl.Delay(up_to=20), budget=2)


def row(kind: str) -> dict[str, Any]:
    times: dict[int, float] = {}

    def progress(branches: int, failing: int) -> None:
        times[branches] = time.perf_counter()

    options = Options(branches=WORLDS, case=kind, audit=False, progress=progress)
    assert Explorer(stock, options).explore().verdict == "PASS"
    started = time.perf_counter()
    for _ in range(FRESH_RUNS):
        assert Runner(stock, kind).replay(()).verdict == "PASS"
    return {
        "worlds_per_second": round((WORLDS - WARM_UP) / (times[WORLDS] - times[WARM_UP]), 1),
        "seconds_afresh": round((time.perf_counter() - started) / FRESH_RUNS, 2),
    }


if __name__ == "__main__":
    record("server_speed", {kind: row(kind) for kind in stock.cases})
