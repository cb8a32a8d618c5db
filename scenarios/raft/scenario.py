"""Raft elects two leaders when a vote is not kept on disk. Two more bugs are variants."""

import worldline as wl

from .invariants import commits, election_safety, leader_completeness, state_machine_safety
from .roles import Server


def cluster(world: wl.World, timeouts: dict[str, int], bug: str | None) -> None:
    for name, timeout in timeouts.items():
        world.role(name, Server(tuple(peer for peer in timeouts if peer != name), timeout, bug))
    world.check(election_safety, leader_completeness, state_machine_safety, commits)


def restarts(world: wl.World, bug: str | None) -> None:
    cluster(world, {"s1": 10, "s2": 12, "s3": 17}, bug)
    world.allow(wl.Drop(), wl.Crash(restart_after=1, at_most=1), budget=3)
    world.stop(at=26)


def two_racks(world: wl.World, bug: str | None) -> None:
    cluster(world, {"s1": 10, "s2": 19, "s3": 12, "s4": 21, "s5": 23}, bug)
    for near in ("s1", "s2"):
        for far in ("s3", "s4", "s5"):
            world.link(near, far, latency=4)
            world.link(far, near, latency=4)
    world.allow(wl.Drop(), wl.Duplicate(up_to=3), budget=2)
    world.stop(at=28)


def partitions(world: wl.World, bug: str | None) -> None:
    cluster(world, {"s1": 10, "s2": 25, "s3": 14}, bug)
    world.allow(wl.Partition(up_to=20, at_least=16, until=70), budget=3)
    world.stop(at=90)


@wl.scenario
def raft(world: wl.World) -> None:
    restarts(world, "forgotten_vote")


@wl.scenario
def duplicate_vote(world: wl.World) -> None:
    two_racks(world, "duplicate_vote")


@wl.scenario
def old_term_commit(world: wl.World) -> None:
    partitions(world, "old_term_commit")


SETTINGS = {setting.__name__: setting for setting in (restarts, two_racks, partitions)}


@wl.scenario(cases={name: {"setting": name} for name in SETTINGS})
def fixed(world: wl.World, setting: str) -> None:
    SETTINGS[setting](world, None)
