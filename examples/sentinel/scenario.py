"""Redis loses acknowledged writes when Sentinel fails over, on the real `redis-server`.

A client that is cut off together with the primary goes on writing to it, while Sentinel promotes
the replica. Kyle Kingsbury showed this in "Jepsen: Redis" (2013), and Sentinel's manual describes
it under "Consistency under partitions". `fixed` counts a write only once `WAIT` says that the
replica has it.
"""

import time

from redis.sentinel import Sentinel

import worldline as wl

SERVER = "redis-server --protected-mode no --dir $WORLDLINE_FOLDER --repl-diskless-sync-delay 0"
# Sentinel rewrites its own configuration, so it is given a copy.
SENTINEL = "cp sentinel.conf $HOME && cd && exec redis-server sentinel.conf --sentinel"


def client(waits: bool) -> None:
    sentinel = Sentinel([("sentinel", 26379)])
    primary = sentinel.master_for("orders")
    acknowledged = []
    for order in range(6):
        primary.sadd("placed", order)
        if not waits or primary.wait(1, 100) == 1:
            acknowledged.append(order)
        time.sleep(0.5)
    time.sleep(2)
    kept = sentinel.master_for("orders").smembers("placed")
    lost = [order for order in acknowledged if b"%d" % order not in kept]
    assert not lost, f"orders {lost} were acknowledged, and are lost"


def deploy(world: wl.World, waits: bool) -> None:
    world.command("first", SERVER)
    world.command("second", f"{SERVER} --replicaof first 6379", after="first:6379")
    world.command("sentinel", SENTINEL, at=1_500)
    world.process("client", client, waits, at=2_000)
    world.allow(wl.Partition(up_to=2_500, roles=[["first", "client"]], between=(2_000, 4_000)))
    world.stop(at=9_000)


@wl.scenario(tick="ms")
def broken(world: wl.World) -> None:
    deploy(world, waits=False)


@wl.scenario(tick="ms")
def fixed(world: wl.World) -> None:
    deploy(world, waits=True)
