"""A sibling folder passes because its name starts with the granted one's."""

import posixpath

import worldline as wl

from ._gateway import Gateway, Grant, Request, inside_root, one_request, request


class ByPrefix(Gateway):
    def guard_path(self, request: Request) -> bool:
        return posixpath.normpath(request.path).startswith(request.grant.root)


def declare(world: wl.World, gateway: Gateway) -> None:
    folder = world.choose("folder", ["work", "home", "wor", "work/sub", "work-secrets", "work.bak"])
    one_request(world, gateway, request(Grant("agent"), path=f"/srv/{folder}/notes.txt"))
    world.check(inside_root)


@wl.scenario
def path_prefix(world: wl.World) -> None:
    declare(world, ByPrefix())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
