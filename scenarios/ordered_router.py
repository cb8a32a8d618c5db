"""A router gives all messages one order, and an endpoint that trusts its links reads another."""

from dataclasses import dataclass, field

import worldline as wl

SENDERS = ("A", "C")
SUBSCRIPTIONS = {"B": ("orders",), "D": ("orders", "quotes")}
HEAD_EVERY = 10


@dataclass(frozen=True)
class Publish:
    data: bytes
    channel: str = "orders"


@dataclass(frozen=True)
class Ordered:
    subject: str  # The channel.
    number: int  # Its place in the router's one order.
    data: bytes


@dataclass(frozen=True)
class Routed(Ordered):
    position: int  # Its place in the endpoint's view, which has no gaps, though the numbers do.


@dataclass(frozen=True)
class Head:
    length: int  # Of the endpoint's view. Without it, the loss of a last message would not show.


@dataclass(frozen=True)
class Resend:
    position: int


class Sender:
    def on_message(self, ctx: wl.Context, body: Publish) -> None:
        ctx.send("router", body)


@dataclass
class Router:
    order: list[Ordered] = field(default_factory=list)

    def view(self, endpoint: str) -> list[Routed]:
        own = [entry for entry in self.order if entry.subject in SUBSCRIPTIONS[endpoint]]
        return [Routed(e.subject, e.number, e.data, position) for position, e in enumerate(own)]

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("head", after=HEAD_EVERY)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for endpoint in SUBSCRIPTIONS:
            ctx.send(endpoint, Head(len(self.view(endpoint))))
        self.on_start(ctx)

    def on_message(self, ctx: wl.Context, body: Publish | Resend) -> None:
        if isinstance(body, Resend):
            for routed in self.view(ctx.sender)[body.position :]:
                ctx.send(ctx.sender, routed)
            return
        self.order.append(Ordered(body.channel, len(self.order) + 1, body.data))
        ctx.decide(self.order[-1])
        for endpoint, channels in SUBSCRIPTIONS.items():
            if body.channel in channels:
                ctx.send(f"{ctx.sender}>{endpoint}", self.view(endpoint)[-1])


@dataclass
class Port:
    """The router's outlet for one sender's traffic to one endpoint. Faults strike after it."""

    endpoint: str

    def on_message(self, ctx: wl.Context, body: Routed) -> None:
        ctx.send(self.endpoint, body)


class Endpoint:
    """What it has read is one value on disk, so that its place and its data cannot disagree."""

    def on_restart(self, ctx: wl.Context) -> None:
        ctx.send("router", Resend(len(ctx.disk.get("read", ()))))

    def on_message(self, ctx: wl.Context, body: Routed | Head) -> None:
        read = ctx.disk.get("read", ())
        if isinstance(body, Routed):
            self.take(ctx, body, read)
        elif body.length > len(read):
            ctx.send("router", Resend(len(read)))

    def take(self, ctx: wl.Context, routed: Routed, read: tuple[bytes, ...]) -> None:
        if routed.position == len(read):
            ctx.disk["read"] = (*read, routed.data)
        elif routed.position > len(read):
            ctx.send("router", Resend(len(read)))


class TrustsItsLinks(Endpoint):
    """The router sends in order, so it only skips what it has read already."""

    def take(self, ctx: wl.Context, routed: Routed, read: tuple[bytes, ...]) -> None:
        if routed.data not in read:
            ctx.disk["read"] = (*read, routed.data)


@wl.invariant("feed.in_router_order")
def in_router_order(trace: wl.Trace) -> wl.Pass | wl.Fail:
    order = trace.decisions(Ordered)
    if len(order) != len(trace.truth(Publish)):
        return wl.Fail("the router did not route every message", order)
    for name, channels in SUBSCRIPTIONS.items():
        expected = b"".join(entry.body.data for entry in order if entry.subject in channels)
        if (got := b"".join(trace.disk(name).get("read", ()))) != expected:
            return wl.Fail(f"{name} read {got!r}, and the router's order is {expected!r}", order)
    return wl.Pass()


@wl.scenario
def ordered_router(world: wl.World, order_safe: bool = False) -> None:
    world.role("router", Router())
    for name in SENDERS:
        world.role(name, Sender())
    for name in SUBSCRIPTIONS:
        world.role(name, Endpoint() if order_safe else TrustsItsLinks())
    links = [(f"{sender}>{name}", name) for sender in SENDERS for name in SUBSCRIPTIONS]
    for port, name in links:
        world.role(port, Port(name))
    world.observe("A", Publish(b"open;"), at=1)
    world.observe("C", Publish(b"buy;"), at=3)
    world.observe("C", Publish(b"bid 7;", "quotes"), at=5)
    world.observe("A", Publish(b"close;"), at=6)
    world.allow(
        wl.Hold(up_to=8, links=links, until=12),
        wl.Delay(up_to=8, links=links),
        wl.Drop(links=links),
        wl.Crash(roles=list(SUBSCRIPTIONS), restart_after=(1, 3), until=12),
        budget=1,
    )
    world.check(in_router_order)
    world.assume(
        "Faults act after the router. A faulted run shows the application's tolerance of faults, "
        "and not that the router conforms."
    )
    world.stop(at=40)


@wl.scenario
def fixed(world: wl.World) -> None:
    ordered_router(world, order_safe=True)
