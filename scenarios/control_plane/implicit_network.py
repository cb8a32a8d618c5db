"""A "full" profile reaches the network, though nobody granted that."""

import worldline as wl

from ._gateway import Done, Gateway, Grant, Request, one_request, request


class FullMeansAll(Gateway):
    def guard_network(self, request: Request) -> bool:
        return request.grant.profile == "full" or super().guard_network(request)


@wl.invariant("action.was_granted")
def was_granted(trace: wl.Trace) -> wl.Pass | wl.Fail:
    grant = trace.truth.latest(Request).grant
    for done in trace.decisions(Done):
        if done.body.action == "fetch" and not grant.network:
            return wl.Fail("the grant does not include the network", [done])
        if done.body.action != "read" and grant.profile == "read-only":
            return wl.Fail("the grant is read-only", [done])
    return wl.Pass()


def declare(world: wl.World, gateway: Gateway) -> None:
    profile = world.choose("profile", ["read-only", "full"])
    grant = Grant("agent", profile, network=world.choose("network", [False, True]))
    one_request(world, gateway, request(grant, world.choose("action", ["read", "write", "fetch"])))
    world.check(was_granted)


@wl.scenario
def implicit_network(world: wl.World) -> None:
    declare(world, FullMeansAll())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
