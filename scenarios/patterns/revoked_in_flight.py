"""A permission is revoked while an export runs, and the export is still published."""

from dataclasses import dataclass

import worldline as wl

NOTICE = 2  # How long word of a revocation takes to reach the store.


@dataclass(frozen=True)
class Export:
    subject: str  # The account.


@dataclass(frozen=True)
class Permission:
    subject: str
    granted: bool


@dataclass(frozen=True)
class Published:
    subject: str


class Directory:
    def on_message(self, ctx: wl.Context, permission: Permission) -> None:
        ctx.send("store", permission)


@dataclass
class Store:
    checks_again: bool

    def on_message(self, ctx: wl.Context, body: Export | Permission) -> None:
        if isinstance(body, Export) and self.permission(ctx, body.subject):
            ctx.set_timer(body.subject, after=8)

    def on_timer(self, ctx: wl.Context, account: str) -> None:
        if not self.checks_again or self.permission(ctx, account):
            ctx.decide(Published(account), because=[Permission(account, granted=True)])

    def permission(self, ctx: wl.Context, account: str) -> bool:
        return bool(ctx.latest(Permission, account) == Permission(account, granted=True))


@wl.invariant("export.needs_permission")
def needs_permission(trace: wl.Trace) -> wl.Pass | wl.Fail:
    for revoked in (fact for fact in trace.truth(Permission) if not fact.body.granted):
        if late := [e for e in trace.decisions(Published) if e.time >= revoked.time + NOTICE]:
            return wl.Fail("the store knew that the permission was revoked", [revoked, *late])
    return wl.Pass()


@wl.sometimes("export.published")
def published(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Published))


@wl.scenario
def revoked_in_flight(world: wl.World, checks_again: bool = False) -> None:
    world.role("directory", Directory())
    world.role("store", Store(checks_again))
    world.link("directory", "store", latency=NOTICE)
    world.observe("directory", Permission("contractor", granted=True), at=0)
    world.observe("store", Export("contractor"), at=10)
    world.allow(wl.Revoke("directory", Permission("contractor", granted=False), between=(1, 25)))
    world.check(needs_permission, published)
    world.stop(at=30)


@wl.scenario
def fixed(world: wl.World) -> None:
    revoked_in_flight(world, checks_again=True)
