"""A mailer crashes between sending a letter and noting that it did."""

from dataclasses import dataclass

import worldline as wl


@dataclass(frozen=True)
class Letter:
    subject: str


@dataclass
class Mailer:
    """Sends one letter a tick. Noting it first may lose a letter, but never repeats one."""

    notes_first: bool
    letters: tuple[str, ...] = ("welcome", "invoice", "reminder")

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("next", after=1)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        position = ctx.disk.get("position", 0)
        if position == len(self.letters):
            return
        if self.notes_first:
            ctx.disk["position"] = position + 1
        ctx.send("inbox", Letter(self.letters[position]))
        if not self.notes_first:
            ctx.disk["position"] = position + 1
        ctx.set_timer("next", after=1)


class Inbox:
    def on_message(self, ctx: wl.Context, letter: Letter) -> None:
        ctx.decide(letter)


@wl.invariant("letter.at_most_once")
def at_most_once(trace: wl.Trace) -> bool:
    letters = [decision.subject for decision in trace.decisions(Letter)]
    return len(letters) == len(set(letters))


@wl.invariant("letter.mostly_sent")
def mostly_sent(trace: wl.Trace) -> bool:
    """One crash may cost one letter."""
    return len(trace.decisions(Letter)) >= 2


@wl.scenario
def mailer(world: wl.World, notes_first: bool = False) -> None:
    world.role("mailer", Mailer(notes_first))
    world.role("inbox", Inbox())
    world.allow(wl.Crash(roles=["mailer"], restart_after=(1, 4), until=20), budget=1)
    world.check(at_most_once, mostly_sent)
    world.stop(at=40)


@wl.scenario
def fixed(world: wl.World) -> None:
    mailer(world, notes_first=True)
