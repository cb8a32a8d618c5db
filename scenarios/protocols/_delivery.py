"""Five ways to get one message from a to b and c."""

from dataclasses import dataclass, field

import worldline as wl

from ._model import Begin, rounds

NODES = ["a", "b", "c"]


@dataclass(frozen=True)
class Gossip:
    pass


@dataclass(frozen=True)
class Ack:
    pass


@dataclass
class Node:
    relays: bool = False  # It passes on what it gets from another node.
    repeats: bool = False  # It sends at every tick,
    acks: bool = False  # until it is acknowledged.
    holds: bool = False
    acked: set[str] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, Ack):
            self.acked.add(ctx.sender)
            return
        if self.acks and isinstance(body, Gossip):
            ctx.send(ctx.sender, Ack())
        if not self.holds:
            self.holds = True
            if self.relays or isinstance(body, Begin):
                ctx.set_timer("send", after=0)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for peer in NODES:
            if peer != ctx.name and peer not in self.acked:
                ctx.send(peer, Gossip())
        if self.repeats:
            ctx.set_timer("send", after=1)


@wl.invariant("delivery.all_or_none")
def all_or_none(trace: wl.Trace) -> wl.Pass | wl.Fail:
    live = [node for node in NODES if trace.alive(node)]
    holders = [node for node in live if trace.state(node).holds]
    if holders not in ([], ["a"], live):
        return wl.Fail(f"of the live nodes {', '.join(live)}, only {', '.join(holders)} hold it")
    return wl.Pass()


@wl.sometimes("delivery.happens")
def happens(trace: wl.Trace) -> bool:
    return all(trace.state(node).holds for node in NODES)


def deliver(
    world: wl.World,
    setting: str,
    *,
    relays: bool = False,
    repeats: bool = False,
    acks: bool = False,
) -> None:
    for name in NODES:
        world.role(name, Node(relays, repeats, acks))
    world.observe("a", Begin(), at=1)
    world.check(all_or_none, happens)
    rounds(world, setting, NODES)
