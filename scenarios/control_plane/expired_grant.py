"""A request lands on the very tick at which its grant expires, and is served."""

import worldline as wl

from ._gateway import Done, Gateway, Grant, Request, one_request, request


class OneTickLate(Gateway):
    def guard_expiry(self, request: Request, now: int) -> bool:
        return now <= request.grant.expires


@wl.invariant("grant.unexpired")
def unexpired(trace: wl.Trace) -> wl.Pass | wl.Fail:
    late = [done for done in trace.decisions(Done) if done.time >= 100]
    return wl.Fail("the grant expires at 100", late) if late else wl.Pass()


def declare(world: wl.World, gateway: Gateway) -> None:
    one_request(world, gateway, request(Grant("agent", expires=100)), at=90)
    world.allow(wl.Delay(up_to=20))
    world.check(unexpired)


@wl.scenario
def expired_grant(world: wl.World) -> None:
    declare(world, OneTickLate())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
