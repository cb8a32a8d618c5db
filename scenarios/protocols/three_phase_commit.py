"""Three-phase commit disagrees when messages are lost."""

import worldline as wl

from ._commit import ThreePhaseCoordinator, commit
from ._model import settings


@wl.scenario(cases=settings("9/7/1"))
def three_phase_commit(world: wl.World, setting: str) -> None:
    commit(world, setting, ThreePhaseCoordinator(), "presume")


@wl.scenario(cases=settings("8/0/1"))
def safe(world: wl.World, setting: str) -> None:
    commit(world, setting, ThreePhaseCoordinator(), "presume")
