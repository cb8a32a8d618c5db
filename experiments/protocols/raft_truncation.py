"""A Raft follower must delete entries only where they conflict. This one cuts its log at the end
of every Append, so an old one takes back entries that it has acknowledged."""

from typing import Any

import worldline as wl

from ._raft import Append, Server, cluster


class Truncating(Server):
    def merged(self, body: Append) -> tuple[Any, ...]:
        return self.log[: body.after] + body.entries


@wl.scenario
def broken(world: wl.World) -> None:
    cluster(world, Truncating, 4)


@wl.scenario
def fixed(world: wl.World) -> None:
    cluster(world, Server, 4)
