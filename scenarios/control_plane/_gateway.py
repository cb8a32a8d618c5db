"""A gateway that does what agents ask, if their grants allow it.

Each `guard_` method is one check. A broken scenario overrides one with the usual mistake.
"""

import hashlib
import hmac
import posixpath
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import worldline as wl

KEY = b"the gateway's own key"


@dataclass(frozen=True)
class Grant:
    holder: str
    profile: str = "full"
    root: str = "/srv/work"
    expires: int = 100
    network: bool = False


@dataclass(frozen=True)
class Request:
    subject: str  # Its nonce.
    grant: Grant
    token: str
    action: str = "write"
    path: str = "/srv/work/notes.txt"
    agent: str = ""  # Whom it says that it is from.


@dataclass(frozen=True)
class Done:
    subject: str
    caller: str
    action: str
    path: str


@dataclass(frozen=True)
class Denied:
    subject: str
    reason: str


PROFILES = {"read-only": ("read",), "full": ("read", "write", "fetch")}


def sign(grant: Grant) -> str:
    return hmac.new(KEY, repr(grant).encode(), hashlib.sha256).hexdigest()


def request(grant: Grant, action: str = "write", path: str = "/srv/work/notes.txt") -> Request:
    return Request("r1", grant, sign(grant), action, path, grant.holder)


@dataclass
class Gateway:
    used: set[str] = field(default_factory=set)

    def guard_token(self, request: Request) -> bool:
        return hmac.compare_digest(request.token.encode(), sign(request.grant).encode())

    def guard_holder(self, request: Request, caller: str) -> bool:
        return request.grant.holder == caller

    def guard_expiry(self, request: Request, now: int) -> bool:
        return now < request.grant.expires

    def guard_nonce(self, request: Request) -> bool:
        return request.subject not in self.used

    def guard_profile(self, request: Request) -> bool:
        return request.action in PROFILES.get(request.grant.profile, ())

    def guard_network(self, request: Request) -> bool:
        return request.action != "fetch" or request.grant.network

    def guard_path(self, request: Request) -> bool:
        return PurePosixPath(posixpath.normpath(request.path)).is_relative_to(request.grant.root)

    def authorize(self, request: Request, caller: str, now: int) -> Done | Denied:
        checks = {
            "token": self.guard_token(request),
            "holder": self.guard_holder(request, caller),
            "expiry": self.guard_expiry(request, now),
            "nonce": self.guard_nonce(request),
            "profile": self.guard_profile(request),
            "network": self.guard_network(request),
            "path": self.guard_path(request),
        }
        for reason, passed in checks.items():
            if not passed:
                return Denied(request.subject, reason)
        self.used.add(request.subject)
        return Done(request.subject, caller, request.action, posixpath.normpath(request.path))

    def on_message(self, ctx: wl.Context, body: Request) -> None:
        ctx.decide(self.authorize(body, ctx.sender, ctx.now))


@dataclass
class Agent:
    """Sends on whatever it is handed."""

    to: str = "gateway"

    def on_message(self, ctx: wl.Context, body: object) -> None:
        ctx.send(self.to, body)


def inside(path: str, root: str) -> bool:
    """For invariants: it compares components, and shares no code with the guard."""
    return path.split("/")[: root.count("/") + 1] == root.split("/") and ".." not in path.split("/")


@wl.invariant("path.inside_root")
def inside_root(trace: wl.Trace) -> wl.Pass | wl.Fail:
    outside = [done for done in trace.decisions(Done) if not inside(done.body.path, "/srv/work")]
    return wl.Fail("the grant is for /srv/work only", outside) if outside else wl.Pass()


@wl.sometimes("request.served")
def served(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Done))


def one_request(
    world: wl.World, gateway: Gateway, body: Request, caller: str = "agent", at: int = 1
) -> None:
    world.role("gateway", gateway)
    world.role(caller, Agent())
    world.observe(caller, body, at=at)
    world.check(served)
    world.stop(at=200)
