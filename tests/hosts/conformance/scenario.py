"""The scenarios that every host must run alike."""

import contextlib
import socket
import time

import worldline as wl

from . import parts


@wl.scenario
def roles(world):
    world.role("buyer", parts.Buyer())
    world.role("seller", parts.Seller())
    world.observe("seller", parts.Order("stock", 5), at=0)
    world.stop(at=30)


def around_the_store(world):
    world.process("client", parts.ask, after="store:7000")
    world.observe("store", parts.Order("stock", 5), at=1)
    world.stop(at=120)


@wl.scenario
def process(world):
    world.process("store", parts.serve)
    around_the_store(world)


@wl.scenario
def command(world):
    world.command("store", ["python", "-c", "import parts; parts.serve()"])
    around_the_store(world)


def add_once():
    for _ in range(3):
        with contextlib.suppress(OSError), socket.create_connection(("store", 7000), 0.03) as peer:
            peer.sendall(b"+")
            if count := peer.recv(9):
                assert count == b"1", f"the count is {count.decode()}"
                return
        time.sleep(0.02)


@wl.scenario(tick="ms", cases={"python": {"native": False}, "native": {"native": True}})
def either_host(world, native):
    world.command("store", "python counter.py", native=native)
    world.process("client", add_once, after="store:7000")
    world.stop(at=200)
