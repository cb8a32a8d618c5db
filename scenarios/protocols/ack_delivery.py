"""Every holder sends until it is acknowledged. It is safe."""

import worldline as wl

from ._delivery import deliver
from ._model import settings


@wl.scenario(cases=settings("6/3/1"))
def ack_delivery(world: wl.World, setting: str) -> None:
    deliver(world, setting, relays=True, repeats=True, acks=True)
