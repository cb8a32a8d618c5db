"""Race, ctx.choose, Reseed, always, heal, a time limit, and `fewest`."""

import random

import pytest
from helpers import Note, Recorder, on, pair, search

import worldline as wl

STRATEGIES = pytest.mark.parametrize("strategy", ["guided", "exhaustive", "random"])
TIED = (("x", 0), ("y", 0))
in_order = wl.invariant("in order")(lambda t: [d.subject for d in t.decisions()] != ["y", "x"])


@STRATEGIES
def test_a_race_costs_no_budget_and_replays(strategy):
    scenario = pair(wl.Race(roles=["b"]), notes=TIED, budget=0, checks=[in_order])
    (failure,) = search(scenario, strategy=strategy, branches=50).failures
    name, first = "Note(x) from a", "Note(y) from a"
    assert failure.schedule == [
        {"kind": "race", "role": "b", "name": name, "nth": 1, "first": first}
    ]
    assert wl.replay(scenario, failure.schedule).digest == failure.digest


def test_an_ordered_link_does_not_race():
    scenario = pair(wl.Race(roles=["b"]), notes=TIED, checks=[in_order], ordered=True)
    assert not search(scenario).failures


def test_a_tie_is_an_assumption_only_without_race():
    def assumed(*faults):
        return " ".join(search(pair(wl.Drop(), *faults, notes=TIED)).assumptions)

    assert "tick" in assumed()
    assert assumed(wl.Race()) == ""


def alone(role, *faults, checks=(), budget=1):
    @wl.scenario
    def scenario(world):
        world.role("a", role)
        world.allow(*faults, budget=budget)
        world.check(*checks)

    return scenario


class Chooser:
    def on_start(self, ctx):
        picks = [ctx.choose("coin", ["heads", "tails"]) for _ in range(3)]
        assert picks != ["tails", "heads", "tails"]


@STRATEGIES
def test_choices_made_while_running_are_varied_at_no_cost(strategy):
    scenario = alone(Chooser(), budget=0)
    assert wl.replay(scenario).verdict == "PASS"
    (failure,) = search(scenario, strategy=strategy, branches=200).failures
    assert [(hit["nth"], hit["value"]) for hit in failure.schedule] == [(1, "tails"), (3, "tails")]


class Drawer:
    def on_start(self, ctx):
        ctx.decide(Note("x", ctx.random.randrange(10**9)))


def test_reseeding_gives_each_other_seed_once():
    drawn = set()
    collect = wl.invariant("it")(lambda t: drawn.add(t.decisions()[0].body.value) or True)
    result = search(alone(Drawer(), wl.Reseed(up_to=4), checks=[collect]))
    assert (result.evidence, len(drawn), result.assumptions) == ("PROVED_WITHIN_MODEL", 5, [])


def test_reseeding_reaches_the_random_module_of_a_process():
    async def main():
        wl.context().decide(Note("x", random.randrange(10**9)))

    @wl.scenario
    def scenario(world):
        world.process("p", main)

    def drawn(*schedule):
        return wl.replay(scenario, list(schedule)).trace.decisions()[0].body

    other = {"kind": "reseed", "role": "p", "seed": 1}
    assert drawn() != drawn(other) == drawn(other)


@STRATEGIES
def test_always_ends_the_world_at_a_state_that_later_mends(strategy):
    @wl.always("x first")
    def x_first(roles):
        return [subject for _, subject in roles["b"].got] != ["y"]

    scenario = pair(wl.Delay(up_to=5), checks=[x_first])
    (failure,) = search(scenario, strategy=strategy, branches=100).failures
    assert failure.invariant == "x first"
    assert [d.subject for d in wl.replay(scenario, failure.schedule).trace.decisions()] == ["y"]


def test_always_sees_only_the_roles_that_are_alive():
    scenario = pair(wl.Crash(), checks=[wl.always("both")(lambda roles: len(roles) == 2)])
    assert wl.replay(scenario).verdict == "PASS"
    assert [hit["kind"] for hit in search(scenario).failures[0].schedule] == ["crash"]


class Pinger:
    def on_start(self, ctx):
        self.on_timer(ctx, "ping")

    def on_timer(self, ctx, name):
        ctx.send("b", Note("x"))
        ctx.set_timer("ping", after=2)


@pytest.mark.parametrize(
    "fault", [wl.Partition(up_to=30), wl.Crash(), wl.Pause(up_to=30), wl.Hold(up_to=30)], ids=repr
)
def test_healing_makes_eventually_fair(fault):
    def scenario(heals):
        @wl.scenario
        def pings(world):
            world.role("a", Pinger())
            world.role("b", Recorder())
            world.allow(fault)
            world.check(wl.eventually("heard")(lambda t: any(d.time > 8 for d in t.decisions())))
            world.stop(at=12)
            if heals:
                world.heal(at=6)

        return pings

    assert search(scenario(heals=False)).verdict != "PASS"
    assert search(scenario(heals=True)).evidence == "PROVED_WITHIN_MODEL"


def test_fewest_needs_every_smaller_number_of_faults_covered():
    scenario = pair(wl.Drop(), budget=2, checks=[wl.invariant("it")(lambda t: any(t.decisions()))])
    (covered,) = search(scenario, strategy="exhaustive").failures
    (sampled,) = search(scenario, strategy="random-whole").failures
    assert covered.schedule == sampled.schedule == [on("drop", s, nth=1) for s in "xy"]
    assert (covered.fewest, sampled.fewest) == (True, False)
