"""A proof that runs few worlds must still miss nothing."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from helpers import Note, pair, search

import worldline as wl
from worldline.hosts.cached import CachedHost
from worldline.search.modelcheck import checker, frontier
from worldline.search.modelcheck.model import Model


def feed(role, check, *faults, notes=("x", "y", "z"), budget=2, **stop):
    """a passes a note to `role()` every other tick."""

    @wl.scenario
    def scenario(world):
        world.role("a", Passer())
        world.role("b", role())
        for position, subject in enumerate(notes):
            world.observe("a", Note(subject), at=2 * position)
        world.allow(*(faults or [wl.Drop(), wl.Delay(up_to=5)]), budget=budget)
        world.check(check)
        world.stop(at=20, **stop)

    return scenario


class Passer:
    def on_message(self, ctx, body):
        ctx.send("b", body)


class Sink:
    def on_message(self, ctx, body):
        pass


@wl.invariant("silent")
def silent(trace):
    return not trace.decisions()


@pytest.fixture(autouse=True)
def no_guide(monkeypatch):
    """So that no lucky guess finds what the proof would miss."""
    monkeypatch.setattr("worldline.search.guided.strategy.Guided._guided", lambda *_: None)


def test_one_world_proves_what_no_fault_can_change():
    result = search(feed(Sink, silent))
    assert (result.evidence, result.branches) == ("PROVED_WITHIN_MODEL", 1)
    assert search(feed(Sink, silent), strategy="exhaustive").branches == 127


def test_a_role_that_reads_its_clock_is_run_at_each_tick():
    class Owl:
        def on_message(self, ctx, body):
            if ctx.now == 4 and body.subject == "x":
                ctx.decide(body)

    assert search(feed(Owl, silent)).failures[0].schedule[0]["by"] == 3


def test_state_kept_in_a_class_is_not_taken_for_none():
    def role():
        class Hoarder:
            last = ""

            def on_message(self, ctx, body):
                if body.subject < Hoarder.last:
                    ctx.decide(body)
                Hoarder.last = body.subject

        return Hoarder()

    assert search(feed(role, silent)).verdict == "FAIL"


def test_bodies_that_print_alike_are_told_apart():
    class Point(NamedTuple):
        x: int

    @dataclass(frozen=True)
    class Box:
        inside: tuple

    @dataclass
    class Packer:
        seen: bool = False

        def on_message(self, ctx, body):
            if isinstance(body, Box):
                if isinstance(body.inside, Point):
                    ctx.decide(body)
            elif body.subject == "x":
                self.seen = True
            else:
                ctx.send("b", Box((1,) if self.seen else Point(1)))

    assert search(feed(Packer, silent, wl.Drop(), budget=1)).verdict == "FAIL"


def test_a_fault_that_outlasts_the_stop_is_still_unknown():
    arrives = wl.eventually("it")(lambda trace: len(trace.decisions()) == 2)
    assert search(pair(wl.Delay(up_to=30), checks=[arrives])).verdict == "UNKNOWN"


def test_a_loop_within_one_tick_does_not_merge_with_itself(monkeypatch):
    @dataclass
    class Spinner:
        seen: bool = False

        def on_message(self, ctx, body):
            self.seen |= body.subject == "x"
            self.on_timer(ctx, "spin")

        def on_timer(self, ctx, name):
            if not self.seen:
                ctx.set_timer("spin", after=0)

    result = search(feed(Spinner, silent, wl.Drop(), budget=1, max_steps=500))
    assert result.unknown[0]["invariant"] == "world.ends"


def test_a_step_limit_that_only_known_steps_would_meet_is_reported():
    class Echo:
        def on_message(self, ctx, body):
            ctx.set_timer(body.subject, after=1)

    assert search(feed(Echo, silent, wl.Duplicate(), max_steps=14)).verdict == "UNKNOWN"
    assert search(feed(Echo, silent, wl.Duplicate(), max_steps=99)).verdict == "PASS"


def test_a_path_does_not_merge_with_itself_across_a_cancelled_timer():
    class Late:
        def on_start(self, ctx):
            ctx.set_timer("cancelled", after=2)
            ctx.cancel_timer("cancelled")
            ctx.set_timer("live", after=2)

        def on_timer(self, ctx, name):
            ctx.decide(Note("begun"))
            ctx.decide(Note("done"))

    @wl.scenario
    def scenario(world):
        world.role("a", Late())
        world.allow(wl.Crash(on=[Note]))
        world.check(wl.invariant("whole")(lambda trace: len(trace.decisions()) != 1))
        world.stop(at=5)

    assert search(scenario).verdict == "FAIL"


def test_each_choice_has_transitions_of_its_own():
    @wl.scenario
    def scenario(world):
        size = world.choose("size", range(3))
        cursed = size == 1 and world.choose("curse", list("abc")) == "c"

        class Role:
            def on_message(self, ctx, body):
                if cursed and ctx.now == 5:
                    ctx.decide(body)

        feed(Role, silent, wl.Delay(up_to=2), notes="xy", budget=1)(world)

    assert [hit.get("value") for hit in search(scenario).failures[0].schedule] == [1, "c", None]


def test_names_may_be_enums_and_faults_many():
    name = enum.StrEnum("Name", "a b")

    def declare(*faults):
        @wl.scenario
        def scenario(world):
            world.role(name.a, Passer())
            world.role(name.b, Sink())
            world.observe(name.a, Note("x"))
            world.allow(*faults, budget=2)
            world.stop(at=9)

        return scenario

    assert search(declare(wl.Crash(restart_after=1))).cases[0]["states"]
    many = search(declare(*(wl.Delay(up_to=2, until=n) for n in range(70))), workers=2)
    assert many.evidence == "PROVED_WITHIN_MODEL"


def test_a_wrong_prediction_hands_the_proof_to_enumeration(monkeypatch):
    scenario = pair(wl.Drop(), wl.Delay(up_to=3), budget=2, checks=[wl.invariant("it")(bool)])
    monkeypatch.setattr(CachedHost, "handle", lambda self, given, emit: None)
    monkeypatch.setattr(Model, "view", lambda self: self.schedule_so_far)
    [case] = search(scenario).cases
    assert case["complete"] and "did not run as its cached transitions did" in case["unmerged"]
    assert case["worlds"] == search(scenario, strategy="exhaustive").branches


def test_too_many_states_keep_the_levels_that_were_covered(monkeypatch):
    monkeypatch.setattr(checker, "TRIAL_STEPS", 3_000)
    monkeypatch.setattr(checker, "MAX_STEPS", 3_000)
    monkeypatch.setattr("worldline.search.guided.strategy.STEPS_IN_TURN", 500)
    [case] = search("quorum_read:fixed", branches=70).cases
    assert (case["unmerged"], case["faults_covered"]) == ("there are too many states", 1)


def test_going_depth_first_changes_only_the_order(monkeypatch):
    monkeypatch.setattr(frontier, "DEEP_ENTRIES", 100)
    assert search("retry_delivery").verdict == "FAIL"
    assert search("redundant_delivery").evidence == "PROVED_WITHIN_MODEL"


@pytest.mark.parametrize(
    ("name", "plain"), [("ack_delivery", 4582), ("kafka_replication:safe", 512)]
)
def test_safe_protocols_take_a_tenth_of_the_worlds(name, plain):
    result = search(name)
    assert result.evidence == "PROVED_WITHIN_MODEL" and 10 * result.branches <= plain
