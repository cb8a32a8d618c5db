"""Two-phase commit whose agents ask each other still blocks."""

import worldline as wl

from ._commit import Coordinator, commit
from ._model import settings


@wl.scenario(cases=settings("6/0/1", "6/0/2"))
def two_phase_cooperative(world: wl.World, setting: str) -> None:
    commit(world, setting, Coordinator(patience=3), "ask")
