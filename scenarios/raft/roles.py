"""A Raft server: leader election and log replication, with three bugs that can be switched on."""

from dataclasses import dataclass, field

import worldline as wl

from .events import Append, Appended, Committed, Elected, Entry, RequestVote, Vote

HEARTBEAT = 6

Message = RequestVote | Vote | Append | Appended


@dataclass
class Server:
    peers: tuple[str, ...]
    timeout: int
    bug: str | None = None

    # Kept on disk.
    term: int = 0
    voted_for: str | None = None
    log: tuple[Entry, ...] = ()

    state: str = "follower"
    committed: int = 0
    votes: list[str] = field(default_factory=list)
    next_index: dict[str, int] = field(default_factory=dict)
    matched: dict[str, int] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        self.term, self.voted_for, self.log = ctx.disk.get("state", (0, None, ()))
        ctx.set_timer("election", after=self.timeout)

    def persist(self, ctx: wl.Context) -> None:
        vote = None if self.bug == "forgotten_vote" else self.voted_for
        ctx.disk["state"] = (self.term, vote, self.log)

    def is_majority(self, count: int) -> bool:
        return 2 * count > len(self.peers) + 1

    def term_at(self, length: int) -> int:
        return self.log[length - 1].term if length else 0

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "heartbeat":
            self.replicate(ctx)
            return
        self.state, self.term, self.voted_for = "candidate", self.term + 1, ctx.name
        self.votes = [ctx.name]
        self.persist(ctx)
        for peer in self.peers:
            ctx.send(peer, RequestVote(self.term, self.term_at(len(self.log)), len(self.log)))
        ctx.set_timer("election", after=self.timeout)

    def on_message(self, ctx: wl.Context, body: Message) -> None:
        if body.term > self.term:
            if self.state == "leader":
                ctx.cancel_timer("heartbeat")
                ctx.set_timer("election", after=self.timeout)
            self.state, self.term, self.voted_for = "follower", body.term, None
            self.persist(ctx)
        if body.term < self.term:
            if isinstance(body, Append):
                ctx.send(ctx.sender, Appended(self.term, None))
        elif isinstance(body, RequestVote):
            self.on_request(ctx, body)
        elif isinstance(body, Append):
            self.on_append(ctx, body)
        elif isinstance(body, Vote) and self.state == "candidate":
            self.on_vote(ctx)
        elif isinstance(body, Appended) and self.state == "leader":
            self.on_appended(ctx, body)

    def on_request(self, ctx: wl.Context, body: RequestVote) -> None:
        current = (body.last_term, body.length) >= (self.term_at(len(self.log)), len(self.log))
        if current and self.voted_for in (None, ctx.sender):
            self.voted_for = ctx.sender
            self.persist(ctx)
            ctx.send(ctx.sender, Vote(self.term))
            ctx.set_timer("election", after=self.timeout)

    def on_vote(self, ctx: wl.Context) -> None:
        if ctx.sender not in self.votes or self.bug == "duplicate_vote":
            self.votes.append(ctx.sender)
        if not self.is_majority(len(self.votes)):
            return
        self.state = "leader"
        ctx.cancel_timer("election")
        ctx.decide(Elected(self.term, self.log))
        self.next_index = dict.fromkeys(self.peers, len(self.log))
        self.matched = dict.fromkeys(self.peers, 0)
        # Each server has a client waiting with one command.
        if all(entry.command != ctx.name for entry in self.log):
            self.log += (Entry(self.term, ctx.name),)
            self.persist(ctx)
        self.replicate(ctx)

    def replicate(self, ctx: wl.Context) -> None:
        for peer in self.peers:
            self.send_entries(ctx, peer)
        ctx.set_timer("heartbeat", after=HEARTBEAT)

    def send_entries(self, ctx: wl.Context, peer: str) -> None:
        start = self.next_index[peer]
        ctx.send(
            peer, Append(self.term, start, self.term_at(start), self.log[start:], self.committed)
        )

    def on_append(self, ctx: wl.Context, body: Append) -> None:
        if self.state == "leader":
            return
        self.state = "follower"
        ctx.set_timer("election", after=self.timeout)
        if body.start > len(self.log) or self.term_at(body.start) != body.previous_term:
            ctx.send(ctx.sender, Appended(self.term, None))
            return
        end = body.start + len(body.entries)
        if self.log[body.start : end] != body.entries:
            self.log = self.log[: body.start] + body.entries
            self.persist(ctx)
        self.commit(ctx, min(body.committed, end))
        ctx.send(ctx.sender, Appended(self.term, end))

    def on_appended(self, ctx: wl.Context, body: Appended) -> None:
        peer = ctx.sender
        if body.matched is None:
            self.next_index[peer] = max(0, self.next_index[peer] - 1)
            self.send_entries(ctx, peer)
            return
        self.next_index[peer] = self.matched[peer] = max(self.matched[peer], body.matched)
        for length in range(len(self.log), self.committed, -1):
            copies = 1 + sum(matched >= length for matched in self.matched.values())
            # Section 5.4.2: only an entry of the leader's own term is committed by counting.
            own_term = self.term_at(length) == self.term or self.bug == "old_term_commit"
            if own_term and self.is_majority(copies):
                self.commit(ctx, length)
                return

    def commit(self, ctx: wl.Context, length: int) -> None:
        if length > self.committed:
            self.committed = length
            ctx.decide(Committed(self.term, self.log[:length]))
