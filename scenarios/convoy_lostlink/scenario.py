"""A vehicle leaves its convoy over a link that has already come back."""

import worldline as wl

from .events import LinkStatus
from .invariants import every_follower_chooses, only_when_cut_off
from .roles import CarefulFollower, Follower, Lead

CASES = {"tunnel": {"recovers": True}, "jammed": {"recovers": False}}


def convoy(world: wl.World, follower: type[Follower], recovers: bool) -> None:
    world.role("lead", Lead())
    world.role("tanker", follower(grace=16))
    world.role("tail", follower(grace=16))
    world.link("lead", "tanker", latency=2)
    world.link("lead", "tail", latency=3)
    world.observe("lead", LinkStatus("base", up=False), at=4)
    world.observe("lead", LinkStatus("base", up=recovers), at=13)
    world.allow(wl.Delay(up_to=12), budget=1)
    world.check(only_when_cut_off, every_follower_chooses)
    world.stop(at=55)


@wl.scenario(tick="100 ms", cases=CASES)
def convoy_lostlink(world: wl.World, recovers: bool) -> None:
    convoy(world, Follower, recovers)


@wl.scenario(tick="100 ms", cases=CASES)
def fixed(world: wl.World, recovers: bool) -> None:
    convoy(world, CarefulFollower, recovers)
