"""The source sends once, and each node relays once."""

import worldline as wl

from ._delivery import deliver
from ._model import settings


@wl.scenario(cases=settings("6/3/0"))
def classic_delivery(world: wl.World, setting: str) -> None:
    deliver(world, setting, relays=True)


@wl.scenario(cases=settings("6/0/2"))
def safe(world: wl.World, setting: str) -> None:
    deliver(world, setting, relays=True)
