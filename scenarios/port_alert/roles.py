"""The system under test."""

from dataclasses import dataclass, field

import worldline as wl

from .events import Escalate, Monitor, Report


class Sensor:
    """Passes on what it sees."""

    def on_message(self, ctx: wl.Context, report: Report) -> None:
        ctx.send("officer", report)


@dataclass
class Officer:
    """Decides a fixed window after the first report of a track."""

    window: int
    status: dict[str, str] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, report: Report) -> None:
        if report.subject not in self.status:
            ctx.set_timer(report.subject, after=self.window)
        self.status[report.subject] = report.status

    def on_timer(self, ctx: wl.Context, track: str) -> None:
        if self.status[track] == "hostile":
            ctx.decide(Escalate(track))
        else:
            ctx.decide(Monitor(track))
