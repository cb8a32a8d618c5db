"""The scenarios that every host must run alike."""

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
