"""The repair."""

from dataclasses import dataclass, field

import worldline as wl

from .events import Escalate, Monitor, Report


@dataclass
class Officer:
    """Waits out the window, and then for the patrol, who has seen the track close up."""

    window: int
    confirmed: dict[str, str | None] = field(default_factory=dict)
    overdue: list[str] = field(default_factory=list)

    def on_message(self, ctx: wl.Context, report: Report) -> None:
        track = report.subject
        if track not in self.confirmed:
            self.confirmed[track] = None
            ctx.set_timer(track, after=self.window)
        if ctx.sender == "patrol":
            self.confirmed[track] = report.status
            if track in self.overdue:
                self.overdue.remove(track)
                self.on_timer(ctx, track)

    def on_timer(self, ctx: wl.Context, track: str) -> None:
        if self.confirmed[track] is None:
            self.overdue.append(track)
        elif self.confirmed[track] == "hostile":
            ctx.decide(Escalate(track))
        else:
            ctx.decide(Monitor(track))
