"""Two-phase commit blocks when a node crashes."""

import worldline as wl

from ._commit import Coordinator, commit
from ._model import settings


@wl.scenario(cases=settings("6/3/1", "6/0/1", "6/0/2"))
def two_phase_commit(world: wl.World, setting: str) -> None:
    commit(world, setting, Coordinator())


@wl.scenario(cases=settings("7/3/0"))
def safe(world: wl.World, setting: str) -> None:
    commit(world, setting, Coordinator())
