"""Two-phase and three-phase commit, with a coordinator and three agents who all vote yes."""

from dataclasses import dataclass, field

import worldline as wl

from ._model import Begin, rounds

AGENTS = ["a", "b", "d"]


@dataclass(frozen=True)
class Prepare:
    pass


@dataclass(frozen=True)
class Vote:
    pass


@dataclass(frozen=True)
class Precommit:
    pass


@dataclass(frozen=True)
class Precommitted:
    pass


@dataclass(frozen=True)
class Ask:
    pass


@dataclass(frozen=True)
class Outcome:
    commit: bool


@dataclass
class Coordinator:
    """Asks each agent at every tick until it votes."""

    patience: int | None = None
    votes: set[str] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, Begin):
            self.on_timer(ctx, "ask")
            if self.patience is not None:
                ctx.set_timer("give up", after=self.patience)
        elif ctx.sender not in self.votes:
            self.votes.add(ctx.sender)
            if len(self.votes) == len(AGENTS):
                self.announce(ctx, commit=True)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "give up":
            self.votes = set(AGENTS)
            self.announce(ctx, commit=False)
            return
        for agent in AGENTS:
            if agent not in self.votes:
                ctx.send(agent, Prepare())
        ctx.set_timer("ask", after=1)

    def announce(self, ctx: wl.Context, commit: bool) -> None:
        ctx.cancel_timer("ask")
        ctx.cancel_timer("give up")
        for agent in AGENTS:
            ctx.send(agent, Outcome(commit))


@dataclass
class ThreePhaseCoordinator:
    """Gives each phase one round trip, and aborts if an answer is missing."""

    answers: int = 0

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, Begin):
            self.phase(ctx, Prepare(), "votes")
        else:
            self.answers += 1

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "votes" and self.answers == len(AGENTS):
            self.phase(ctx, Precommit(), "acknowledgements")
        else:
            for agent in AGENTS:
                ctx.send(agent, Outcome(self.answers == len(AGENTS)))

    def phase(self, ctx: wl.Context, body: object, awaited: str) -> None:
        self.answers = 0
        for agent in AGENTS:
            ctx.send(agent, body)
        ctx.set_timer(awaited, after=2)


@dataclass
class Agent:
    on_silence: str = "wait"  # Or "ask" its peers, or "presume" from how far it got.
    voted: bool = False
    precommitted: bool = False
    outcome: bool | None = None

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, Ask):
            if self.outcome is not None:
                ctx.send(ctx.sender, Outcome(self.outcome))
        elif isinstance(body, Outcome):
            self.settle(ctx, body.commit)
        else:
            self.voted = True
            self.precommitted |= isinstance(body, Precommit)
            ctx.send("c", Precommitted() if self.precommitted else Vote())
            if self.on_silence != "wait":
                ctx.set_timer("silence", after=2 if self.on_silence == "ask" else 3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.on_silence == "presume":
            self.settle(ctx, self.precommitted)
            return
        for peer in AGENTS:
            if peer != ctx.name:
                ctx.send(peer, Ask())

    def settle(self, ctx: wl.Context, commit: bool) -> None:
        ctx.cancel_timer("silence")
        if self.outcome is None:
            self.outcome = commit
            ctx.decide(Outcome(commit))


@wl.eventually("commit.terminates")
def terminates(trace: wl.Trace) -> wl.Pass | wl.Fail:
    states = {agent: trace.state(agent) for agent in AGENTS if trace.alive(agent)}
    blocked = [agent for agent, state in states.items() if state.voted and state.outcome is None]
    return wl.Fail(f"{', '.join(blocked)} voted, and never decided") if blocked else wl.Pass()


@wl.invariant("commit.agreement")
def agreement(trace: wl.Trace) -> bool:
    return len({decision.body for decision in trace.decisions(Outcome)}) <= 1


@wl.sometimes("commit.happens")
def happens(trace: wl.Trace) -> bool:
    return any(decision.body.commit for decision in trace.decisions(Outcome))


def commit(world: wl.World, setting: str, coordinator: object, on_silence: str = "wait") -> None:
    world.role("c", coordinator)
    for name in AGENTS:
        world.role(name, Agent(on_silence))
    world.observe("c", Begin(), at=1)
    world.check(agreement, happens, *([] if on_silence == "presume" else [terminates]))
    rounds(world, setting, ["c", *AGENTS])
