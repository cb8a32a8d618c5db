"""A path with .. climbs out of the granted folder."""

import worldline as wl

from ._gateway import Gateway, Grant, Request, inside_root, one_request, request


class Literal(Gateway):
    def guard_path(self, request: Request) -> bool:
        return request.path.startswith(request.grant.root + "/")


def declare(world: wl.World, gateway: Gateway) -> None:
    folder = world.choose("folder", ["docs", ".", "docs/..", "..", "docs/../..", "../work"])
    name = world.choose("file", ["notes.txt", "../secrets.env", "..hidden"])
    one_request(world, gateway, request(Grant("agent"), path=f"/srv/work/{folder}/{name}"))
    world.check(inside_root)


@wl.scenario
def path_traversal(world: wl.World) -> None:
    declare(world, Literal())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Gateway())
