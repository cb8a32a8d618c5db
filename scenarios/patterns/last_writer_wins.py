"""Edits are ordered by their devices' clocks, so a fast clock makes an old edit win."""

from dataclasses import dataclass

import worldline as wl

DEVICES = ("phone", "laptop")


@dataclass(frozen=True)
class Typed:
    text: str


@dataclass(frozen=True)
class Edit:
    subject: str
    stamp: int
    text: str


@dataclass
class Device:
    passes_what_it_saw: bool
    seen: int = 0

    def on_message(self, ctx: wl.Context, body: Typed | Edit) -> None:
        if isinstance(body, Edit):
            self.seen = max(self.seen, body.stamp)
        else:
            stamp = max(ctx.now, self.seen + 1) if self.passes_what_it_saw else ctx.now
            ctx.send("server", Edit("note", stamp, body.text))


@dataclass
class Server:
    newest: Edit | None = None

    def on_message(self, ctx: wl.Context, edit: Edit) -> None:
        if self.newest is None or edit.stamp > self.newest.stamp:
            self.newest = edit
            ctx.decide(edit)
            for device in DEVICES:
                ctx.send(device, edit)


@wl.invariant("note.keeps_the_last_edit")
def keeps_the_last_edit(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Edit).latest().text == trace.truth.latest(Typed).text)


@wl.scenario
def last_writer_wins(world: wl.World, passes_what_it_saw: bool = False) -> None:
    world.role("server", Server())
    for name in DEVICES:
        world.role(name, Device(passes_what_it_saw))
    world.observe("phone", Typed("buy milk"), at=20)
    world.observe("laptop", Typed("buy oat milk"), at=25)
    world.allow(wl.Skew(up_to=8), budget=2)
    world.check(keeps_the_last_edit)


@wl.scenario
def fixed(world: wl.World) -> None:
    last_writer_wins(world, passes_what_it_saw=True)
