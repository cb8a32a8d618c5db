"""One scenario for each stack. A client that gets no good answer fails it."""

import base64
import json
import time
import urllib.request
from collections.abc import Callable

import psycopg
import redis

import worldline as wl

WEB = {
    "gunicorn": "gunicorn --workers 4 --bind 0.0.0.0:8000 apps:wsgi",
    "django": "python apps.py serve_django",
    "nginx": "nginx -e stderr -p . -c nginx.conf",
    "node": "node server.js",
    "jvm": "java Server.java",
}
WORKERS = {
    "celery": "celery -A apps:celery worker --concurrency 2",
    "rq": "rq worker --url redis://queue",
    "arq": "arq apps.arq",
}
MEMBERS = ("one", "two", "three")


def browse() -> None:
    for _ in range(3):
        urllib.request.urlopen("http://app:8000/", timeout=5).read()
        time.sleep(0.7)


def web(world: wl.World, stack: str) -> None:
    world.command("app", WEB[stack], native=True)
    world.process("client", browse, after="app:8000")


def queue(world: wl.World, stack: str) -> None:
    world.redis("queue")
    world.command("app", WORKERS[stack], native=True)
    world.command("client", f"python apps.py enqueue {stack}", native=True, at=2_000)


def grpc(world: wl.World, stack: str) -> None:
    world.command("app", "python apps.py serve_grpc", native=True)
    world.command("client", "python apps.py ask_grpc", native=True, after="app:8000")


def write_and_read() -> None:
    redis.Redis("main").sadd("letters", *"abcdefgh")
    assert redis.Redis("main").spop("letters")
    time.sleep(2)
    assert redis.Redis("copy").scard("letters") == 7 and redis.Redis("copy").info()


def replica(world: wl.World, stack: str) -> None:
    world.redis("main", {"repl-diskless-sync-delay": 0})
    world.redis("copy", {"replicaof": "main 6379"})
    world.process("client", write_and_read)


def insert() -> None:
    with psycopg.connect(host="db", user="postgres", autocommit=True) as db:
        db.execute("insert into t select random(), clock_timestamp(), pg_backend_pid()")
        db.execute("checkpoint")
        db.execute("select *, uuid_generate_v4(), pg_control_system() from t")


def postgres(world: wl.World, stack: str) -> None:
    world.postgres(
        "db", 'create extension "uuid-ossp"; create table t as select 0.1, now(), 0 as p'
    )
    world.process("client", insert)
    world.process("other", insert)


def put() -> None:
    for member in MEMBERS:
        text = base64.b64encode(member.encode()).decode()
        body = json.dumps({"key": text, "value": text}).encode()
        urllib.request.urlopen(f"http://{member}:2379/v3/kv/put", body, timeout=5).read()


def etcd(world: wl.World, stack: str) -> None:
    cluster = ",".join(f"{member}=http://{member}:2380" for member in MEMBERS)
    for member in MEMBERS:
        line = f"etcd --name {member} --data-dir $WORLDLINE_FOLDER/data --initial-cluster {cluster}"
        line += f" --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://{member}:2380"
        line += f" --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://{member}:2379"
        world.command(member, line)
    world.process("client", put, at=4_000)


STACKS: dict[str, Callable[[wl.World, str], None]] = {
    **dict.fromkeys(WEB, web),
    **dict.fromkeys(WORKERS, queue),
    **{declare.__name__: declare for declare in (grpc, replica, postgres, etcd)},
}


@wl.invariant("client.ends")
def ends(trace: wl.Trace) -> bool:
    return bool(trace.state("client").done)


@wl.scenario(tick="ms", cases={name: {"name": name} for name in STACKS})
def stack(world: wl.World, name: str) -> None:
    STACKS[name](world, name)
    world.allow(wl.Delay(up_to=20), budget=2)
    world.check(ends)
    world.stop(at=5_000)
