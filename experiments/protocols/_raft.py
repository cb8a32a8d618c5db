"""Raft, with clients of one register. A subclass of `Server` plants each bug."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

SERVERS = ("s1", "s2", "s3")


@dataclass(frozen=True)
class Request:
    subject: str
    value: int | None  # None is a read.


@dataclass(frozen=True)
class Response:
    subject: str
    value: int | None


@dataclass(frozen=True)
class Redirect:
    subject: str
    leader: str


@dataclass(frozen=True)
class Canvass:
    term: int
    last: tuple[int, int]


@dataclass(frozen=True)
class Ballot:
    term: int


@dataclass(frozen=True)
class Append:
    term: int
    after: int
    after_term: int
    entries: tuple[Any, ...]
    commit: int


@dataclass(frozen=True)
class Appended:
    term: int
    match: int  # Negative if the logs do not meet.


@dataclass(frozen=True)
class Applied:
    index: int
    request: Request | None


@dataclass
class Server:
    patience: int
    term: int = 0
    vote: str | None = None
    log: tuple[Any, ...] = ()  # Each entry is a term and a request.
    leader: str | None = None
    commit: int = 0
    value: int = 0
    votes: list[str] = field(default_factory=list)
    sent: dict[str, int] = field(default_factory=dict)
    match: dict[str, int] = field(default_factory=dict)
    results: dict[str, int | None] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        self.term, self.vote, self.log = ctx.disk.get("state", (0, None, ()))
        ctx.set_timer("tick", after=self.patience)

    def save(self, ctx: wl.Context) -> None:
        ctx.disk["state"] = (self.term, self.vote, self.log)

    def term_of(self, length: int) -> int:
        return int(self.log[length - 1][0]) if length else 0

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.leader == ctx.name:
            return self.replicate(ctx)
        self.term, self.vote, self.votes, self.leader = self.term + 1, ctx.name, [ctx.name], None
        self.save(ctx)
        for peer in SERVERS:
            if peer != ctx.name:
                ctx.send(peer, Canvass(self.term, (self.term_of(len(self.log)), len(self.log))))
        ctx.set_timer("tick", after=self.patience)

    def replicate(self, ctx: wl.Context) -> None:
        for peer, after in self.sent.items():
            body = Append(self.term, after, self.term_of(after), self.log[after:], self.commit)
            ctx.send(peer, body)
        ctx.set_timer("tick", after=6)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Request):
            if self.leader == ctx.name:
                self.serve(ctx, body)
            elif self.leader is not None:
                ctx.send(ctx.sender, Redirect(body.subject, self.leader))
            return
        if body.term > self.term:
            if self.leader == ctx.name:
                ctx.set_timer("tick", after=self.patience)
            self.term, self.vote, self.votes, self.leader = body.term, None, [], None
            self.save(ctx)
        if body.term == self.term:
            self.on_peer(ctx, body)
        elif isinstance(body, Append):
            ctx.send(ctx.sender, Appended(self.term, -1))

    def on_peer(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Canvass):
            self.on_canvass(ctx, body)
        elif isinstance(body, Ballot):
            self.on_ballot(ctx, body)
        elif isinstance(body, Append):
            self.on_append(ctx, body)
        else:
            self.on_appended(ctx, body)

    def serve(self, ctx: wl.Context, request: Request | None) -> None:
        self.log += ((self.term, request),)
        self.save(ctx)
        self.replicate(ctx)

    def on_canvass(self, ctx: wl.Context, body: Canvass) -> None:
        is_current = body.last >= (self.term_of(len(self.log)), len(self.log))
        if is_current and self.vote in (None, ctx.sender):
            self.vote = ctx.sender
            self.save(ctx)
            ctx.send(ctx.sender, Ballot(self.term))
            ctx.set_timer("tick", after=self.patience)

    def on_ballot(self, ctx: wl.Context, body: Ballot) -> None:
        if self.votes and self.leader is None:
            self.leader = ctx.name
            peers = [peer for peer in SERVERS if peer != ctx.name]
            self.sent, self.match = dict.fromkeys(peers, len(self.log)), dict.fromkeys(peers, 0)
            self.serve(ctx, None)

    def on_append(self, ctx: wl.Context, body: Append) -> None:
        self.leader = ctx.sender
        ctx.set_timer("tick", after=self.patience)
        if body.after > len(self.log) or self.term_of(body.after) != body.after_term:
            return ctx.send(ctx.sender, Appended(self.term, -1))
        if (log := self.merged(body)) != self.log:
            self.log = log
            self.save(ctx)
        end = body.after + len(body.entries)
        self.apply(ctx, min(body.commit, end))
        ctx.send(ctx.sender, Appended(self.term, end))

    def merged(self, body: Append) -> tuple[Any, ...]:
        offered = self.log[: body.after] + body.entries
        return self.log if self.log[: len(offered)] == offered else offered

    def on_appended(self, ctx: wl.Context, body: Appended) -> None:
        if self.leader != ctx.name:
            return
        if body.match < 0:
            self.sent[ctx.sender] = 0
            return
        self.sent[ctx.sender] = self.match[ctx.sender] = max(body.match, self.match[ctx.sender])
        if self.term_of(body.match) == self.term:
            self.apply(ctx, body.match)

    def apply(self, ctx: wl.Context, length: int) -> None:
        for _, request in self.log[self.commit : length]:
            self.commit += 1
            ctx.decide(Applied(self.commit, request))
            if request is None:
                continue
            name = request.subject
            if name not in self.results:
                self.results[name] = self.value if request.value is None else None
                self.value = request.value or self.value
            if self.leader == ctx.name:
                ctx.send(name.partition("-")[0], Response(name, self.results[name]))


@dataclass
class Client:
    script: tuple[int | None, ...]
    start: int
    think: int
    server: str = "s1"
    done: int = 0
    waiting: Request | None = None

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("go", after=self.start)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.waiting is None:
            op, value = f"{ctx.name}-{self.done}", self.script[self.done]
            self.waiting = Request(op, value)
            ctx.decide(wl.Call(op, "write" if value else "read", value))
        else:
            self.server = SERVERS[(SERVERS.index(self.server) + 1) % len(SERVERS)]
        ctx.send(self.server, self.waiting)
        ctx.set_timer("go", after=9)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if self.waiting is None or body.subject != self.waiting.subject:
            return
        if isinstance(body, Redirect):
            self.server = body.leader
            return ctx.send(self.server, self.waiting)
        ctx.decide(wl.Return(body.subject, body.value))
        self.waiting, self.done = None, self.done + 1
        ctx.cancel_timer("go")
        if self.done < len(self.script):
            ctx.set_timer("go", after=self.think)


@wl.invariant("log.agrees")
def agrees(trace: wl.Trace) -> None:
    log: dict[int, Any] = {}
    for event in trace.decisions(Applied):
        index, request = event.body.index, event.body.request
        assert log.setdefault(index, request) == request, f"entry {index} differs"


def register(state: int, call: wl.Call) -> tuple[int, Any]:
    return (call.argument, None) if call.name == "write" else (state, state)


def cluster(world: wl.World, server: type[Server], budget: int) -> None:
    for name, patience in zip(SERVERS, (13, 17, 21), strict=True):
        world.role(name, server(patience))
    world.role("ann", Client((1, 2, None, 3, 4), 18, 11))
    world.role("bob", Client((None, 5, None, None), 23, 19))
    faults = wl.Drop(), wl.Delay(up_to=15), wl.Duplicate(up_to=15)
    outages = wl.Partition(up_to=30, roles=SERVERS), wl.Crash(restart_after=(2, 30), roles=SERVERS)
    world.allow(*faults, *outages, budget=budget)
    world.check(agrees, wl.linearizable(register, initial=0))
    world.stop(at=150)
