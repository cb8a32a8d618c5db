"""A ledger remembers only its last three postings, and a late retry is posted again."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Post:
    subject: int


@dataclass(frozen=True)
class Posted:
    subject: int


class Branch:
    def on_message(self, ctx: wl.Context, body: Post | Posted) -> None:
        if isinstance(body, Post):
            self.on_timer(ctx, str(body.subject))
        else:
            ctx.cancel_timer(str(body.subject))

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("ledger", Post(int(name)))
        ctx.set_timer(name, after=4)


@dataclass
class Ledger:
    memory: int
    recent: list[int] = field(default_factory=list)

    def on_message(self, ctx: wl.Context, post: Post) -> None:
        if post.subject not in self.recent:
            self.recent = [*self.recent, post.subject][-self.memory :]
            ctx.decide(post)
        ctx.send(ctx.sender, Posted(post.subject))


@wl.invariant("posting.exactly_once")
def exactly_once(trace: wl.Trace) -> bool:
    posted = sorted(decision.subject for decision in trace.decisions(Post))
    return posted == [fact.subject for fact in trace.truth(Post)]


@wl.scenario
def dedup_cache(world: wl.World, memory: int = 3) -> None:
    world.role("branch", Branch())
    world.role("ledger", Ledger(memory))
    for number in range(10):
        world.observe("branch", Post(number), at=3 * number)
    world.allow(wl.Drop(), wl.Duplicate(up_to=5), budget=3)
    world.check(exactly_once)
    world.stop(at=60)


@wl.scenario
def fixed(world: wl.World) -> None:
    dedup_cache(world, memory=10)
