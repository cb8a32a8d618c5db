"""A router gives all messages one order, and a held link behind it lets recipients disagree."""

from dataclasses import dataclass

import worldline as wl

SENDERS, RECIPIENTS = ("A", "C"), ("B", "D")


@dataclass(frozen=True)
class Publish:
    data: bytes


@dataclass(frozen=True)
class Routed:
    subject: str  # The channel.
    number: int
    data: bytes


class Sender:
    def on_message(self, ctx: wl.Context, body: Publish) -> None:
        ctx.send("router", body)


@dataclass
class Router:
    number: int = 0

    def on_message(self, ctx: wl.Context, body: Publish) -> None:
        self.number += 1
        routed = Routed("orders", self.number, body.data)
        ctx.decide(routed)
        for recipient in RECIPIENTS:
            ctx.send(f"{ctx.sender}>{recipient}", routed)


@dataclass
class Port:
    """The router's outlet for one sender's traffic to one recipient. Faults strike after it."""

    recipient: str

    def on_message(self, ctx: wl.Context, body: Routed) -> None:
        ctx.send(self.recipient, body)


@dataclass
class Recipient:
    data: bytes = b""

    def on_message(self, ctx: wl.Context, body: Routed) -> None:
        self.data += body.data


@wl.invariant("feed.in_router_order")
def in_router_order(trace: wl.Trace) -> wl.Pass | wl.Fail:
    routed = trace.decisions(Routed)
    if len(routed) != len(trace.truth(Publish)):
        return wl.Fail("the router did not route every message", routed)
    expected = b"".join(decision.body.data for decision in routed)
    for name in RECIPIENTS:
        if (got := trace.state(name).data) != expected:
            return wl.Fail(f"{name} read {got!r}, and the router's order is {expected!r}", routed)
    return wl.Pass()


@wl.scenario
def ordered_router(world: wl.World, order_safe: bool = False) -> None:
    world.role("router", Router())
    for name in SENDERS:
        world.role(name, Sender())
    for name in RECIPIENTS:
        world.role(name, Recipient())
    links = [(f"{sender}>{recipient}", recipient) for sender in SENDERS for recipient in RECIPIENTS]
    for port, recipient in links:
        world.role(port, Port(recipient))
        world.link(port, recipient, ordered=order_safe)
    world.observe("A", Publish(b"open;"), at=1)
    world.observe("C", Publish(b"buy;"), at=3)
    world.observe("A", Publish(b"close;"), at=6)
    world.allow(wl.Hold(up_to=8, links=links, until=12), wl.Delay(up_to=8, links=links), budget=1)
    world.check(in_router_order)
    world.assume(
        "Faults act after the router. A faulted run shows the application's tolerance of faults, "
        "and not that the router conforms."
    )
    world.stop(at=40)


@wl.scenario
def fixed(world: wl.World) -> None:
    ordered_router(world, order_safe=True)
