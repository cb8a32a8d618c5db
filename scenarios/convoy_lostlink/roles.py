"""The vehicles. Only the lead has a radio link to base."""

from dataclasses import dataclass, field

import worldline as wl

from .events import LinkStatus, Manoeuvre, Position

FOLLOWERS = ("tanker", "tail")


@dataclass
class Lead:
    metres: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("position", after=7)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.metres += 11
        self.tell(ctx, Position(self.metres))
        ctx.set_timer("position", after=7)

    def on_message(self, ctx: wl.Context, status: LinkStatus) -> None:
        self.tell(ctx, status)

    def tell(self, ctx: wl.Context, body: object) -> None:
        for follower in FOLLOWERS:
            ctx.send(follower, body)


@dataclass
class Follower:
    """When a link seems lost, holds course for a grace period and then chooses."""

    grace: int
    ahead: int = 0
    links: dict[str, bool] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: LinkStatus | Position) -> None:
        if isinstance(body, Position):
            self.ahead = max(self.ahead, body.metres)
            return
        self.links[body.subject] = body.up
        if not body.up:
            ctx.set_timer(body.subject, after=self.grace)

    def on_timer(self, ctx: wl.Context, link: str) -> None:
        ctx.decide(Manoeuvre(link, fall_back=not self.links[link]))


@dataclass
class CarefulFollower(Follower):
    """Silence is no reason to leave the convoy: it falls back only on a second bad status."""

    heard: dict[str, list[bool]] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: LinkStatus | Position) -> None:
        if isinstance(body, Position):
            super().on_message(ctx, body)
            return
        heard = self.heard.setdefault(body.subject, [])
        heard.append(body.up)
        if len(heard) == 2:
            self.links[body.subject] = any(heard)
            ctx.set_timer(body.subject, after=self.grace // 2)
