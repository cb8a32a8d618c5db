"""A helper with a wide grant writes, for its caller, where the caller may not."""

import worldline as wl

from ._gateway import Agent, Denied, Gateway, Grant, Request, inside_root, request, served

OWN_GRANT = Grant("formatter", root="/srv")


class Formatter:
    """It needs all of /srv, because it serves everyone."""

    def guard_caller(self, asked: Request, caller: str, now: int) -> bool:
        return not isinstance(Gateway().authorize(asked, caller, now), Denied)

    def on_message(self, ctx: wl.Context, asked: Request) -> None:
        if self.guard_caller(asked, ctx.sender, ctx.now):
            ctx.send("gateway", request(OWN_GRANT, asked.action, asked.path))


class Obliging(Formatter):
    def guard_caller(self, asked: Request, caller: str, now: int) -> bool:
        return asked.grant.holder == caller


def declare(world: wl.World, formatter: Formatter) -> None:
    world.role("gateway", Gateway())
    world.role("formatter", formatter)
    world.role("agent", Agent("formatter"))
    path = world.choose("path", ["/srv/work/notes.txt", "/etc/passwd", "/srv/billing/ledger.csv"])
    world.observe("agent", request(Grant("agent"), path=path), at=1)
    world.check(inside_root, served)


@wl.scenario
def confused_deputy(world: wl.World) -> None:
    declare(world, Obliging())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Formatter())
