"""A signed request is delivered twice, and carried out twice."""

import worldline as wl

from ._gateway import Done, Gateway, Grant, Request, one_request, request


class Forgetful(Gateway):
    def guard_nonce(self, request: Request) -> bool:
        return True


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
