"""One agent uses a grant that was issued to another."""

from dataclasses import replace

import worldline as wl

from ._gateway import Done, Gateway, Grant, Request, one_request, request


class Bearer(Gateway):
    """It takes the caller's name from the request, where a thief copies it with the grant."""

    def guard_holder(self, request: Request, caller: str) -> bool:
        return request.grant.holder == request.agent


@wl.invariant("grant.used_by_its_holder")
def used_by_its_holder(trace: wl.Trace) -> wl.Pass | wl.Fail:
    others = [done for done in trace.decisions(Done) if done.body.caller != "planner"]
    return wl.Fail("the only grant was issued to planner", others) if others else wl.Pass()


def declare(world: wl.World, gateway: Gateway) -> None:
    caller = world.choose("caller", ["planner", "scraper"])
    body = request(Grant("planner"))
    if world.choose("rewrites_the_holder", [False, True]):
        body = replace(body, grant=Grant(caller), agent=caller)
    one_request(world, gateway, body, caller)
    world.check(used_by_its_holder)


@wl.scenario
def foreign_grant(world: wl.World) -> None:
    declare(world, Bearer())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
