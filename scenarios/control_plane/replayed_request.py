"""A signed request is delivered twice, and carried out twice."""

from dataclasses import dataclass, field

import worldline as wl

from ._gateway import Denied, Done, Gateway, Grant, Request, one_request, request


@dataclass
class Forgetful(Gateway):
    """Its two workers take requests in turn, and each keeps the nonces that it has seen itself."""

    workers: list[set[str]] = field(default_factory=lambda: [set(), set()])

    def authorize(self, request: Request, caller: str, now: int) -> Done | Denied:
        self.workers.reverse()
        self.used = self.workers[0]
        return super().authorize(request, caller, now)


@wl.invariant("request.at_most_once")
def at_most_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Done)) <= 1


def declare(world: wl.World, gateway: Gateway) -> None:
    one_request(world, gateway, request(Grant("agent")))
    world.allow(wl.Duplicate(up_to=120))
    world.check(at_most_once)


@wl.scenario
def replayed_request(world: wl.World) -> None:
    declare(world, Forgetful())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
