"""One measurement for `server_speed.py`. It uses only what the last release has too.

A world is two clients that each read and then write.
"""

import os
import sys
import time

import psycopg
import redis

import worldline as wl
from worldline.run.loader import load
from worldline.search.explore import Explorer, Options

WARM_UP, WORLDS = 80, 280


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


def worlds_per_second(kind: str, workers: int) -> float:
    times: dict[int, float] = {}

    def progress(branches: int, failing: int) -> None:
        times[branches] = time.perf_counter()

    options = Options(branches=WORLDS, case=kind, audit=False, progress=progress, workers=workers)
    assert Explorer(load(f"{__file__}:stock"), options).explore().verdict == "PASS"
    return (WORLDS - WARM_UP) / (times[WORLDS] - times[WARM_UP])


if __name__ == "__main__":
    kind, cores, workers = sys.argv[1:]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    print(worlds_per_second(kind, int(workers)))
