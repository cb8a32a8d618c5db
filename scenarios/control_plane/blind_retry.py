"""A runner retries a transfer that timed out, and the money moves twice."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Call:
    subject: str
    safe_to_repeat: bool


@dataclass(frozen=True)
class Result:
    subject: str


@dataclass(frozen=True)
class NeedsReview:
    subject: str


@dataclass
class Runner:
    calls: dict[str, Call] = field(default_factory=dict)

    def guard_retry(self, call: Call) -> bool:
        return call.safe_to_repeat

    def on_message(self, ctx: wl.Context, body: Call | Result) -> None:
        if isinstance(body, Result):
            ctx.cancel_timer(body.subject)
            ctx.decide(body)
        else:
            self.calls[body.subject] = body
            ctx.send("tool", body)
            ctx.set_timer(body.subject, after=6)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.guard_retry(self.calls[name]):
            self.on_message(ctx, self.calls[name])
        else:
            ctx.decide(NeedsReview(name))


@dataclass
class Persistent(Runner):
    """A timeout is a passing error, so any call that meets one gets a few more tries."""

    retries: dict[str, int] = field(default_factory=dict)

    def guard_retry(self, call: Call) -> bool:
        self.retries[call.subject] = self.retries.get(call.subject, 0) + 1
        return self.retries[call.subject] <= 3


class Tool:
    def on_message(self, ctx: wl.Context, call: Call) -> None:
        ctx.decide(call)
        ctx.send(ctx.sender, Result(call.subject))


@wl.invariant("transfer.at_most_once")
def at_most_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Call)(subject="transfer")) <= 1


@wl.invariant("call.settled")
def settled(trace: wl.Trace) -> bool:
    """A lookup is retried until it is answered. A transfer is answered, or handed to a person."""
    answered = {result.subject for result in trace.decisions(Result)}
    return "lookup" in answered and ("transfer" in answered or bool(trace.decisions(NeedsReview)))


def declare(world: wl.World, runner: Runner) -> None:
    world.role("runner", runner)
    world.role("tool", Tool())
    world.observe("runner", Call("lookup", safe_to_repeat=True), at=1)
    world.observe("runner", Call("transfer", safe_to_repeat=False), at=10)
    world.allow(wl.Drop(), wl.Delay(up_to=8), budget=2)
    world.check(at_most_once, settled)
    world.stop(at=50)


@wl.scenario
def blind_retry(world: wl.World) -> None:
    declare(world, Persistent())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Runner())
