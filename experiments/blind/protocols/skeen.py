"""Skeen's total order broadcast, whose members do not move their clocks up to an agreed timestamp.
A member can then propose a place before a message that it has already delivered."""

from dataclasses import dataclass, field

import worldline as wl

MEMBERS = ("m1", "m2", "m3")
BROADCASTS = 6
INTERVAL = 22
RETRY = 5

Timestamp = tuple[int, str]


@dataclass(frozen=True)
class Offer:
    subject: str


@dataclass(frozen=True)
class Proposal:
    subject: str
    timestamp: Timestamp


@dataclass(frozen=True)
class Agreed:
    subject: str
    timestamp: Timestamp


@dataclass(frozen=True)
class Done:
    subject: str


@dataclass
class HoldBackQueue:
    """All of a member's state. It is written to disk as one value."""

    clock: int = 0
    timestamps: dict[str, Timestamp] = field(default_factory=dict)
    agreed: set[str] = field(default_factory=set)
    delivered: list[str] = field(default_factory=list)

    def propose(self, message: str, member: str) -> Timestamp:
        if message not in self.timestamps:
            self.clock += 1
            self.timestamps[message] = (self.clock, member)
        return self.timestamps[message]

    def agree(self, message: str, timestamp: Timestamp) -> None:
        self.timestamps[message] = timestamp
        self.agreed.add(message)
        held = self.timestamps.keys() - self.delivered
        for head in sorted(held, key=lambda each: (self.timestamps[each], each)):
            if head not in self.agreed:
                break
            self.delivered.append(head)


@dataclass
class Member:
    advances_clock: bool

    def on_message(self, ctx: wl.Context, body: Offer | Agreed) -> None:
        queue = ctx.disk.get("queue", HoldBackQueue())
        answer: Proposal | Done
        if isinstance(body, Offer):
            answer = Proposal(body.subject, queue.propose(body.subject, ctx.name))
        else:
            if self.advances_clock:
                queue.clock = max(queue.clock, body.timestamp[0])
            queue.agree(body.subject, body.timestamp)
            answer = Done(body.subject)
        ctx.disk["queue"] = queue
        ctx.send(ctx.sender, answer)


@dataclass
class Sender:
    start: int
    requests: dict[str, Offer | Agreed] = field(default_factory=dict)
    answers: dict[str, dict[str, Proposal | Done]] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        for number in range(BROADCASTS):
            ctx.set_timer(f"{ctx.name}-{number}", after=self.start + number * INTERVAL)

    def on_timer(self, ctx: wl.Context, message: str) -> None:
        request = self.requests.setdefault(message, Offer(message))
        for member in MEMBERS:
            if member not in self.answers.setdefault(message, {}):
                ctx.send(member, request)
        ctx.set_timer(message, after=RETRY)

    def on_message(self, ctx: wl.Context, body: Proposal | Done) -> None:
        message, answers = body.subject, self.answers[body.subject]
        if isinstance(body, Proposal) != isinstance(self.requests[message], Offer):
            return
        answers[ctx.sender] = body
        if len(answers) < len(MEMBERS):
            return
        ctx.cancel_timer(message)
        if proposals := [each.timestamp for each in answers.values() if isinstance(each, Proposal)]:
            self.requests[message], self.answers[message] = Agreed(message, max(proposals)), {}
            self.on_timer(ctx, message)


@wl.invariant("delivery.total_order")
def total_order(trace: wl.Trace) -> None:
    logs = [trace.disk(name).get("queue", HoldBackQueue()).delivered for name in MEMBERS]
    for place, messages in enumerate(zip(*logs, strict=False)):
        assert len(set(messages)) == 1, f"the members delivered {messages} in place {place}"


def build(world: wl.World, advances_clock: bool) -> None:
    for name in MEMBERS:
        world.role(name, Member(advances_clock))
    world.role("left", Sender(start=1))
    world.role("right", Sender(start=1 + INTERVAL // 2))
    messages = wl.Drop(), wl.Delay(up_to=10), wl.Duplicate(up_to=10)
    stalls = wl.Hold(up_to=10), wl.Crash(restart_after=(2, 8), roles=MEMBERS)
    world.allow(*messages, *stalls, budget=4)
    world.check(total_order)
    world.stop(at=190)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, advances_clock=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, advances_clock=True)
