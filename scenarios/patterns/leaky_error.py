"""A proxy keeps an API key from an agent, until a timeout puts the whole URL in an error."""

from dataclasses import dataclass, field

import worldline as wl

API_KEY = "not-a-real-key"


@dataclass(frozen=True)
class Fetch:
    subject: str
    url: str


@dataclass(frozen=True)
class Page:
    subject: str
    text: str


class Agent:
    def on_start(self, ctx: wl.Context) -> None:
        ctx.send("proxy", Fetch("call-1", "/forecast?days=3"))

    def on_message(self, ctx: wl.Context, page: Page) -> None:
        ctx.decide(page)


@dataclass
class Proxy:
    redacts: bool
    waiting: dict[str, str] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Fetch | Page) -> None:
        if isinstance(body, Fetch):
            self.waiting[body.subject] = f"{body.url}&key={API_KEY}"
            ctx.send("service", Fetch(body.subject, self.waiting[body.subject]))
            ctx.set_timer(body.subject, after=5)
        elif self.waiting.pop(body.subject, None):
            ctx.cancel_timer(body.subject)
            ctx.send("agent", body)

    def on_timer(self, ctx: wl.Context, call: str) -> None:
        url = self.waiting.pop(call)
        shown = url.partition("?")[0] if self.redacts else url
        ctx.send("agent", Page(call, f"timed out: GET {shown}"))


class Service:
    def on_message(self, ctx: wl.Context, fetch: Fetch) -> None:
        ctx.send(ctx.sender, Page(fetch.subject, "rain" if API_KEY in fetch.url else "forbidden"))


@wl.invariant("call.answered_once")
def answered_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Page)) == 1


@wl.scenario
def leaky_error(world: wl.World, redacts: bool = False) -> None:
    world.role("agent", Agent())
    world.role("proxy", Proxy(redacts))
    world.role("service", Service())
    world.secret(API_KEY, hidden_from="agent")
    outside = [("proxy", "service"), ("service", "proxy")]
    world.allow(wl.Drop(links=outside), wl.Delay(up_to=8, links=outside), budget=1)
    world.check(answered_once)


@wl.scenario
def fixed(world: wl.World) -> None:
    leaky_error(world, redacts=True)
