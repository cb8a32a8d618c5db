"""One node sends once to two others."""

import worldline as wl

from ._delivery import deliver
from ._model import settings


@wl.scenario(cases=settings("6/3/0"))
def simple_delivery(world: wl.World, setting: str) -> None:
    deliver(world, setting)
