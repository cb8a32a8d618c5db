"""BookKeeper's ledger recovery, in which a recovery read does not fence. A bookie that missed the
fence can deny an entry and then accept it, so the writer confirms an entry past the end."""

from dataclasses import dataclass, field

import worldline as wl

BOOKIES = ("b1", "b2", "b3")
QUORUM = 2
LEDGERS = 3
ENTRIES = 4


@dataclass(frozen=True)
class Entry:
    ledger: int
    number: int


@dataclass(frozen=True)
class Add:
    subject: Entry
    last_confirmed: int


@dataclass(frozen=True)
class Recovery:
    """A step of recovery: "fence", "read" or "write back". Only the last two name an entry."""

    subject: str
    entry: Entry


@dataclass(frozen=True)
class Answer:
    request: Add | Recovery
    value: int


@dataclass(frozen=True)
class Closed:
    ledger: int
    length: int


@dataclass
class Bookie:
    fencing_steps: tuple[str, ...]

    def on_message(self, ctx: wl.Context, body: Add | Recovery) -> None:
        value = self.add(ctx, body) if isinstance(body, Add) else self.recover(ctx, body)
        ctx.send(ctx.sender, Answer(body, value))

    def add(self, ctx: wl.Context, add: Add) -> bool:
        ledger = add.subject.ledger
        if f"fenced {ledger}" in ctx.disk:
            return False
        ctx.disk[add.subject] = True
        ctx.disk[ledger] = max(ctx.disk.get(ledger, 0), add.last_confirmed)
        return True

    def recover(self, ctx: wl.Context, step: Recovery) -> int:
        if step.subject in self.fencing_steps:
            ctx.disk[f"fenced {step.entry.ledger}"] = True
        if step.subject == "fence":
            return int(ctx.disk.get(step.entry.ledger, 0))
        if step.subject == "write back":
            ctx.disk[step.entry] = True
        return step.entry in ctx.disk


@dataclass
class Writer:
    """Fills one ledger after another, and gives a ledger up once it is fenced."""

    entry: Entry = Entry(0, 1)
    acks: set[str] = field(default_factory=set)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("add", after=2)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for bookie in BOOKIES:
            if bookie not in self.acks:
                ctx.send(bookie, Add(self.entry, self.entry.number - 1))
        ctx.set_timer("add", after=12)

    def on_message(self, ctx: wl.Context, body: Answer) -> None:
        if body.request.subject != self.entry:
            return
        if not body.value:
            return self.roll_over(ctx)
        self.acks.add(ctx.sender)
        if len(self.acks) < QUORUM:
            return
        ctx.decide(self.entry)
        if self.entry.number == ENTRIES:
            return self.roll_over(ctx)
        self.entry, self.acks = Entry(self.entry.ledger, self.entry.number + 1), set()
        ctx.set_timer("add", after=6)

    def roll_over(self, ctx: wl.Context) -> None:
        self.entry, self.acks = Entry(self.entry.ledger + 1, 1), set()
        ctx.cancel_timer("add")
        if self.entry.ledger < LEDGERS:
            ctx.set_timer("add", after=max(1, 50 * self.entry.ledger + 2 - ctx.now))


@dataclass
class Reader:
    """Recovers and closes each ledger, while its writer may still be at work."""

    step: Recovery = Recovery("fence", Entry(0, 0))
    answers: dict[str, int] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("ask", after=29)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for bookie in BOOKIES:
            if bookie not in self.answers:
                ctx.send(bookie, self.step)
        ctx.set_timer("ask", after=9)

    def begin(self, ctx: wl.Context, step: str, entry: Entry, after: int = 1) -> None:
        self.step, self.answers = Recovery(step, entry), {}
        ctx.cancel_timer("ask")
        if entry.ledger < LEDGERS:
            ctx.set_timer("ask", after=after)

    def on_message(self, ctx: wl.Context, body: Answer) -> None:
        if body.request != self.step:
            return
        self.answers[ctx.sender] = body.value
        step, entry = self.step.subject, self.step.entry
        if step == "read" and body.value:
            return self.begin(ctx, "write back", entry)
        if len(self.answers) < QUORUM:
            return
        if step == "read":
            ctx.decide(Closed(entry.ledger, entry.number - 1))
            return self.begin(ctx, "fence", Entry(entry.ledger + 1, 0), after=39)
        last = max(self.answers.values()) if step == "fence" else entry.number
        self.begin(ctx, "read", Entry(entry.ledger, last + 1))


@wl.invariant("ledger.keeps_confirmed_entries")
def keeps_confirmed_entries(trace: wl.Trace) -> None:
    lengths = {event.body.ledger: event.body.length for event in trace.decisions(Closed)}
    for entry in (event.body for event in trace.decisions(Entry)):
        assert entry.number <= lengths.get(entry.ledger, ENTRIES), f"{entry} is past the end"


def build(world: wl.World, fencing_steps: tuple[str, ...]) -> None:
    for name in BOOKIES:
        world.role(name, Bookie(fencing_steps))
    world.role("writer", Writer())
    world.role("reader", Reader())
    faults = wl.Drop(), wl.Delay(up_to=15), wl.Partition(up_to=12), wl.Pause(up_to=12)
    world.allow(*faults, wl.Crash(restart_after=(2, 10), roles=BOOKIES), budget=4)
    world.check(keeps_confirmed_entries)
    world.stop(at=220)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, ("fence",))


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, ("fence", "read"))
