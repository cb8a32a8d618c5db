"""Small random scenarios, and a brute force that shares no code with the search."""

import itertools
import zlib
from dataclasses import dataclass, field
from random import Random

import worldline as wl
from worldline.model.interventions import Intervention
from worldline.model.targets import ClockTarget, MessageTarget, OutputTarget, TickTarget
from worldline.run.runner import Runner

NAMES = ("a", "b", "c")
STOP = 7


@dataclass(frozen=True)
class Token:
    subject: str
    hops: int


def draw(*parts):
    return zlib.crc32(repr(parts).encode()) >> 4


READS = {
    "none": lambda role, ctx: 0,
    "clock": lambda role, ctx: ctx.now % 3,
    "clock at times": lambda role, ctx: role.state and ctx.now % 2,
    "receipts": lambda role, ctx: [(r.event_time, r.received_time) for r in ctx.receipts],
    "latest": lambda role, ctx: (ctx.latest(Token, "p"), ctx.latest(Token, "q")),
    "random": lambda role, ctx: ctx.random.randrange(2),
    "disk": lambda role, ctx: ctx.disk.get("state"),
}
CHOOSING = {"choice": lambda role, ctx: role.state == 1 and ctx.choose("way", [0, True, 1])}


@dataclass
class Automaton:
    """Its behaviour is a hash of its state and its input; and of what else it reads."""

    seed: int
    reads: str
    state: int = 0
    seen: set = field(default_factory=set)

    def on_start(self, ctx):
        self.state = ctx.disk.get("state", 0)
        if ctx.name == "a" and not self.state:
            ctx.send("b", Token("p", 0))
            ctx.send("c", Token("p", 0))
            ctx.set_timer("again", after=2)

    def on_timer(self, ctx, name):
        self.on_message(ctx, Token("q", 1))

    def on_message(self, ctx, body):
        if (body.subject, body.hops) in self.seen:
            return
        self.seen.add((body.subject, body.hops))
        roll = draw(
            self.seed, ctx.name, self.state, body, (READS | CHOOSING)[self.reads](self, ctx)
        )
        self.state = roll % 3
        if roll // 3 % 2:
            ctx.decide(Token(body.subject, self.state))
        if roll // 6 % 4 == 0:
            ctx.disk["state"] = self.state
        if body.hops < 2 and roll // 24 % 3:
            others = [name for name in NAMES if name != ctx.name]
            ctx.send(others[roll // 72 % 2], Token(body.subject, body.hops + 1))
        if roll // 144 % 4 == 0:
            ctx.cancel_timer("again")
        elif roll // 576 % 5 == 0:
            ctx.set_timer("again", after=roll // 2880 % 3)


VIEWS = {
    "bodies": lambda trace: [(d.source, d.body) for d in trace.decisions()],
    "times": lambda trace: [(d.time, d.body) for d in trace.decisions()],
    "state": lambda trace: [(trace.alive(n), trace.state(n).state) for n in NAMES],
    "known": lambda trace: [(e.time, e.body) for e in trace.as_known_at("b", 5)],
    "observed": lambda trace: [(e.event_time, e.source) for e in trace.as_observed_at("c", 3)],
    "truth": lambda trace: [(e.time, e.body) for e in trace.truth],
    "disk": lambda trace: [trace.disk(n) for n in NAMES],
    "past": lambda trace: trace.state("b", at=2).state,
    # It reads more only in some worlds, which makes earlier merges unsafe.
    "widening": lambda trace: [
        [e.time for e in trace.as_known_at("c", STOP)] if not trace.state("b").seen else None,
        trace.state("c").state,
    ],
}
FAULTS = [
    lambda: wl.Drop(),
    lambda: wl.Drop(until=2, at_most=1),
    lambda: wl.Delay(up_to=3),
    lambda: wl.Delay(up_to=7, links=[("a", "b")]),
    lambda: wl.Duplicate(up_to=2),
    lambda: wl.Reorder(),
    lambda: wl.Corrupt("hops", [2]),
    lambda: wl.Skew(up_to=1, roles=["b"]),
    lambda: wl.Revoke("b", Token("r", 1), between=(1, 3)),
    lambda: wl.Crash(roles=["b"]),
    lambda: wl.Crash(roles=["a"], restart_after=(1, 2), until=4),
    lambda: wl.Pause(up_to=2, roles=["b"], until=5),
    lambda: wl.Hold(up_to=2, links=[("a", "b")], until=5),
    lambda: wl.Partition(up_to=2, roles=["c"], until=4),
]


def generate(seed, check=None, kinds=2, budget=2):
    """`check` is given what the invariant sees, and says whether that is acceptable."""
    random = Random(seed)
    faults = random.sample(FAULTS, kinds)
    reads = random.choice([*READS, "none", "clock"])
    view = VIEWS[random.choice([*VIEWS, "bodies", "state", "state"])]
    latency, ordered = random.choice([0, 1, 2]), random.random() < 0.2

    @wl.scenario
    def scenario(world):
        for name in NAMES:
            world.role(name, Automaton(seed, reads))
        world.link("a", "c", latency=latency)
        world.link("c", "b", ordered=ordered)
        world.link("a", "b", ordered=ordered)
        world.allow(*(fault() for fault in faults), budget=budget)
        world.check(wl.invariant("view")(lambda trace: (check or bool)(repr(view(trace)))))
        world.stop(at=STOP)

    return scenario


def generate_wider(seed, check):
    """The same automata, with races, choices, seeds, healing and an `always`."""
    random = Random(seed)
    faults = random.sample([*FAULTS, lambda: wl.Reseed(up_to=1), lambda: wl.Delay(up_to=4)], 2)
    reads = random.choice([*READS, "none", "random", "choice", "choice"])
    view = VIEWS[random.choice([*VIEWS, "bodies", "bodies", "times"])]
    race = random.choice([{}, {}, {}, {"roles": ["b"]}, {"until": 3}, None])
    latency, ordered = random.choice([0, 1, 1, 2, 2]), random.random() < 0.1
    heals, watches = random.random() < 0.2, random.random() < 0.15

    @wl.scenario
    def scenario(world):
        for name in NAMES:
            world.role(name, Automaton(seed, reads))
        world.link("a", "c", latency=latency)
        world.link("c", "b", ordered=ordered)
        world.observe("b", Token("r", 1), at=1)
        world.observe("c", Token("r", 1), at=1)
        world.allow(*(fault() for fault in faults), budget=1 + (seed % 4 == 0))
        if race is not None:
            world.allow(wl.Race(**race))
        if heals:
            world.heal(at=3)
        if watches:
            world.check(wl.always("live")(lambda roles: len(roles) > 1))
        world.check(wl.invariant("view")(lambda trace: check(repr(view(trace)))))
        world.stop(at=5)

    return scenario


REPLICAS = ("x", "y", "z")


@dataclass
class Replica:
    seed: int
    favourite: str | None  # The one that behaves differently, once it has been asked twice.
    state: int = 0

    def on_message(self, ctx, body):
        odd = bool(self.state) and ctx.name == self.favourite
        self.state = 1 + draw(self.seed, self.state, body, ctx.disk.get("n"), odd) % 3
        ctx.disk["n"] = self.state
        ctx.send(ctx.sender, Token(body.subject, self.state))


@dataclass
class Asker:
    favourite: str | None
    replies: dict = field(default_factory=dict)

    def on_start(self, ctx):
        for name in REPLICAS:
            ctx.send(name, Token(ctx.name, 0))

    def on_message(self, ctx, body):
        self.replies[ctx.sender] = body.hops
        if len(self.replies) == 2:
            shown = sum(self.replies.values()) + 10 * (self.favourite in self.replies)
            ctx.decide(Token(ctx.name, shown))


def generate_replicas(seed, check):
    """Roles that are declared alike. In some of these, something can still tell them apart."""
    random = Random(seed)
    odd = random.choice([None, None, None, "replica", "asker", "link"])
    fault = random.choice(
        [
            wl.Drop(),
            wl.Drop(links=[("p", "z")]),
            wl.Delay(up_to=2),
            wl.Duplicate(up_to=1, links=[("p", name) for name in REPLICAS]),
            wl.Crash(restart_after=1, roles=REPLICAS),
            wl.Crash(roles=["p"]),
            wl.Pause(up_to=1, roles=["x", "y"]),
            wl.Partition(up_to=1, roles=REPLICAS),
        ]
    )

    @wl.scenario
    def scenario(world):
        for name in REPLICAS:
            world.role(name, Replica(seed, "z" if odd == "replica" else None))
        world.role("p", Asker("z" if odd == "asker" else None))
        world.role("q", Asker(None))
        for name in REPLICAS:
            world.link("q", name, latency=1 + seed % 2)
            world.link(
                name, "q", latency=9 if seed % 2 == 0 else 1 + (odd == "link" and name == "y")
            )
        world.allow(wl.Race(), fault)
        world.check(wl.invariant("view")(lambda trace: check(repr(VIEWS["bodies"](trace)))))
        world.stop(at=4)

    return scenario


def _candidates(run):
    """Every intervention that the log and the faults suggest, with the fault that it is of."""
    for index, fault in enumerate(run.plan.faults):
        kind, amounts = fault.kind, fault.amounts(Token("", 0))
        targets, counts = [], {}
        if kind == "skew":
            targets = [ClockTarget(role) for role in fault.roles]
        for who in fault.spots(NAMES):
            targets += [TickTarget(tick, kind, who) for tick in fault.window(STOP)]
        for what, tick, role, peer, body, _, detail in run.log:
            if what not in ("send", "decide", "disk") or tick >= (fault.until or 99):
                continue
            name = (role, what, peer, body and "Token", body.subject if body else detail)
            counts[name] = counts.get(name, 0) + 1
            if kind in ("pause", "crash") and role in fault.roles:
                targets.append(OutputTarget(*name, counts[name]))
            elif what == "send" and kind in ("drop", "delay", "duplicate", "reorder", "corrupt"):
                if fault.links is None or (role, peer) in fault.links:
                    targets.append(MessageTarget(role, peer, *name[3:], counts[name]))
        for target, amount in itertools.product(targets, amounts):
            yield Intervention(kind, target, amount), index


def brute_force(scenario):
    """Every world, by adding any intervention to any world until nothing new appears."""
    runner = Runner(scenario)
    worlds, queue, tried = {}, [()], {frozenset()}
    while queue:
        charged = queue.pop()
        schedule = tuple(hit for hit, _ in charged)
        run = runner.run(schedule)
        candidates = list(_candidates(run))
        sent = {hit.target: site.sent_at for hit, site in run.struck}
        faults = run.plan.faults
        in_time = all(sent.get(hit.target, 99) < (faults[i].until or 99) for hit, i in charged)
        if len(run.applied) < len(schedule) or not in_time:
            continue
        worlds[frozenset(schedule)] = run
        for hit, index in candidates if len(schedule) < run.plan.budget else ():
            more = (*charged, (hit, index))
            room = sum(i == index for _, i in more) <= (faults[index].at_most or 9)
            if room and hit.target not in sent and frozenset(more) not in tried:
                tried.add(frozenset(more))
                queue.append(more)
    return worlds
