"""Two-phase commit whose coordinator times out still blocks."""

import worldline as wl

from ._commit import Coordinator, commit
from ._model import settings


@wl.scenario(cases=settings("6/0/1", "6/0/2"))
def two_phase_timeout(world: wl.World, setting: str) -> None:
    commit(world, setting, Coordinator(patience=3))
