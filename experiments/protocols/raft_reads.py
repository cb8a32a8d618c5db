"""A Raft leader that answers reads from its own state may have been replaced without knowing."""

import worldline as wl

from ._raft import Request, Response, Server, cluster


class ReadingLocally(Server):
    def serve(self, ctx: wl.Context, request: Request | None) -> None:
        if request and request.value is None and self.term_of(self.commit) == self.term:
            ctx.send(ctx.sender, Response(request.subject, self.value))
        else:
            super().serve(ctx, request)


@wl.scenario
def broken(world: wl.World) -> None:
    cluster(world, ReadingLocally, 3)


@wl.scenario
def fixed(world: wl.World) -> None:
    cluster(world, Server, 3)
