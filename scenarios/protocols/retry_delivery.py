"""The source sends again at every tick."""

import worldline as wl

from ._delivery import deliver
from ._model import settings


@wl.scenario(cases=settings("6/3/1"))
def retry_delivery(world: wl.World, setting: str) -> None:
    deliver(world, setting, repeats=True)


@wl.scenario(cases=settings("6/3/0"))
def safe(world: wl.World, setting: str) -> None:
    deliver(world, setting, repeats=True)
