"""`Race` orders different roles wherever something can tell their order."""

from dataclasses import dataclass, field

import pytest
from helpers import Note, search

import worldline as wl

PROVED = "PROVED_WITHIN_MODEL"
strategies = pytest.mark.parametrize("strategy", ["guided", "exhaustive", "random"])


@dataclass
class Alarmed:
    """Calls `act` on tick 2."""

    act: object
    shared: object = None
    has_acted: bool = False

    def on_start(self, ctx):
        ctx.set_timer("act", after=2)

    def on_timer(self, ctx, name):
        self.has_acted = True
        self.act(ctx, self.shared)


@dataclass
class Inbox:
    got: list = field(default_factory=list)

    def on_message(self, ctx, body):
        self.got.append(ctx.sender)


def decide(ctx, shared):
    ctx.decide(Note(ctx.name))


def assert_only_a_race_breaks(declare, strategy="guided"):
    def with_faults(*faults):
        @wl.scenario
        def scenario(world):
            declare(world)
            world.allow(*faults)
            world.heal(at=1)

        return scenario

    assert search(with_faults()).verdict == "PASS"
    [failure] = search(with_faults(wl.Race()), strategy=strategy).failures
    assert {entry["kind"] for entry in failure.schedule} == {"race"}
    assert wl.replay(with_faults(wl.Race()), failure.schedule).failed == [failure.invariant]
    return failure.schedule


def deciders(world, names, holds):
    for name in names:
        world.role(name, Alarmed(decide))
    world.check(wl.invariant("order")(lambda trace: holds([d.source for d in trace.decisions()])))


@strategies
def test_decisions_on_one_tick_come_in_any_order(strategy):
    def declare(world):
        deciders(world, "abc", lambda order: order != ["c", "a", "b"])

    [race] = assert_only_a_race_breaks(declare, strategy)
    assert race["order"] == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("names", "evidence"), [("abcde", PROVED), ("abcdef", "EMPIRICALLY_VALIDATED")]
)
def test_orders_of_decisions_cost_no_worlds_and_too_many_are_a_sample(names, evidence):
    @wl.scenario
    def scenario(world):
        deciders(world, names, lambda order: len(order) == len(names))
        world.allow(wl.Race())

    result = search(scenario)
    assert (result.evidence, result.branches) == (evidence, 1)


@strategies
def test_an_always_sees_either_role_go_first(strategy):
    def declare(world):
        for name in "ab":
            world.role(name, Alarmed(lambda *_: None))
        world.check(
            wl.always("a first")(lambda roles: roles["a"].has_acted >= roles["b"].has_acted)
        )

    [race] = assert_only_a_race_breaks(declare, strategy)
    assert (race["role"], race["name"], race["first"]) == ("a", "turn", "b")


def test_a_shared_object_sees_either_role_go_first():
    def declare(world):
        arrivals = []
        for name in "ab":
            world.role(name, Alarmed(lambda ctx, shared: shared.append(ctx.name), arrivals))
        world.check(wl.invariant("a first")(lambda trace: arrivals == ["a", "b"]))

    assert_only_a_race_breaks(declare)


def test_processes_that_share_an_object_start_in_any_order():
    def declare(world):
        arrivals = []
        for name in "ab":
            world.process(name, lambda name: arrivals.append(name), name)
        world.check(wl.invariant("a first")(lambda trace: arrivals == ["a", "b"]))

    assert_only_a_race_breaks(declare)


@pytest.mark.parametrize("link", [{"latency": 0}, {"ordered": True}])
def test_either_sender_goes_first_with_no_latency_or_into_one_feed(link):
    def declare(world):
        world.role("inbox", Inbox())
        for name in "ab":
            world.role(name, Alarmed(lambda ctx, _: ctx.send("inbox", Note("news"))))
            world.link(name, "inbox", **link)
        world.check(wl.invariant("a first")(lambda trace: trace.state("inbox").got == ["a", "b"]))

    assert_only_a_race_breaks(declare)


def test_an_invariant_that_reads_all_events_sees_either_role_go_first():
    def declare(world):
        for name in "ab":
            world.role(name, Alarmed(lambda *_: None))
        world.check(wl.invariant("b last")(lambda trace: trace.events[-1].source == "b"))

    assert_only_a_race_breaks(declare)


def test_a_timer_falls_between_messages_that_a_delay_held_up():
    class Sender:
        def on_start(self, ctx):
            for subject in "xy":
                ctx.send("reader", Note(subject))

    class Reader(Inbox):
        def on_start(self, ctx):
            ctx.set_timer("look", after=2)

        def on_timer(self, ctx, name):
            assert len(self.got) != 1

    @wl.scenario
    def scenario(world):
        world.role("sender", Sender())
        world.role("reader", Reader())
        world.link("sender", "reader", ordered=True)
        world.allow(wl.Race(), wl.Delay(up_to=1, subject="x"))

    [failure] = search(scenario).failures
    assert [entry["kind"] for entry in failure.schedule] == ["delay", "race"]


def test_roles_that_nothing_ties_together_are_not_reordered():
    @wl.scenario
    def scenario(world):
        peers = ["a", "b", "c"]  # It is shared, and never changes.
        for name in peers:
            world.role(name, Alarmed(decide, peers))
        world.allow(wl.Race())

    result = search(scenario, strategy="exhaustive")
    assert (result.evidence, result.branches) == (PROVED, 1)
