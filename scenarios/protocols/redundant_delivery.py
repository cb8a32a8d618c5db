"""Every holder sends at every tick. It is safe."""

import worldline as wl

from ._delivery import deliver
from ._model import settings


@wl.scenario(cases=settings("6/3/0", "6/3/1"))
def redundant_delivery(world: wl.World, setting: str) -> None:
    deliver(world, setting, relays=True, repeats=True)
