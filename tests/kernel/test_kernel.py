"""The rules of time, and each fault."""

import threading
import tracemalloc
from dataclasses import dataclass, field

import pytest
from helpers import Note, Recorder, Relay, on, pair, search

import worldline as wl
from experiments import rings
from worldline.kernel import keys
from worldline.kernel.entries import Message, Timer, Turn
from worldline.kernel.kernel import Kernel
from worldline.kernel.state import Cut
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule

A_TO_B = [["a", "b"]]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ([], [(1, "x"), (3, "y")]),
        ([on("drop")], [(3, "y")]),
        ([on("delay", by=2)], [(3, "x"), (3, "y")]),  # It keeps its place from when it was sent.
        ([on("delay", by=3)], [(3, "y"), (4, "x")]),
        ([on("delay", by=19)], [(3, "y"), (20, "x")]),  # The stop's own tick runs.
        ([on("delay", by=20)], [(3, "y")]),
        ([on("duplicate", by=2)], [(1, "x"), (3, "x"), (3, "y")]),
        ([on("reorder")], [(3, "y"), (3, "x")]),
        ([on("corrupt", field="subject", value="z")], [(1, "z"), (3, "y")]),
        ([{"kind": "skew", "role": "b", "by": -1}], [(0, "x"), (2, "y")]),
        ([{"kind": "hold", "links": A_TO_B, "at": 1, "for": 4}], [(5, "x"), (5, "y")]),
        (
            [{"kind": "hold", "links": A_TO_B, "at": 1, "for": 4, "on": ["Other"]}],
            [(1, "x"), (3, "y")],
        ),
        ([{"kind": "partition", "links": A_TO_B, "at": 1, "for": 2}], [(3, "y")]),
        ([{"kind": "pause", "role": "b", "at": 1, "for": 5}], [(6, "x"), (6, "y")]),
        ([{"kind": "crash", "role": "b", "at": 2, "for": 1}], [(3, "y")]),
        ([{"kind": "crash", "role": "b", "at": 2}], []),
        (
            [{"kind": "revoke", "role": "b", "body": "Note(subject='no', value=0)", "at": 3}],
            [(1, "x"), (3, "no"), (3, "y")],
        ),
    ],
)
def test_each_fault(schedule, expected):
    result = wl.replay(pair(wl.Revoke("b", Note("no"), between=(0, 5))), schedule)
    assert (result.trace.state("b").got, result.unapplied) == (expected, [])


@pytest.mark.parametrize("entry", [on("reorder", "y"), on("drop", nth=2), on("drop", "nothing")])
def test_an_intervention_with_no_target_changes_nothing(entry):
    result = wl.replay(pair(), [entry])
    assert result.unapplied == [{"nth": 1} | entry]
    assert result.digest == wl.replay(pair()).digest


def test_a_reorder_with_no_next_message_is_no_drop_even_if_that_would_raise():
    class Impatient(Recorder):
        def on_start(self, ctx):
            ctx.set_timer("check", after=5)

        def on_timer(self, ctx, name):
            assert self.got

    @wl.scenario
    def scenario(world):
        world.role("a", Relay())
        world.role("b", Impatient())
        world.observe("a", Note("x"))
        world.allow(wl.Reorder())

    assert search(scenario).verdict == "PASS"
    assert wl.replay(scenario, [on("drop")]).failed == ["role.raised"]


def test_an_ordered_link_stalls_behind_a_delay_and_goes_on_after_a_drop():
    assert wl.replay(pair(ordered=True), [on("delay", by=5)]).trace.state("b").got == [
        (6, "x"),
        (6, "y"),
    ]
    assert wl.replay(pair(ordered=True), [on("drop")]).trace.state("b").got == [(3, "y")]


@pytest.mark.parametrize(
    ("fault", "worlds"),
    [
        (wl.Drop(), 4),
        (wl.Drop(at_most=1), 3),
        (wl.Drop(until=2), 2),
        (wl.Drop(on=["Other"]), 1),
        (wl.Drop(on=[Note], links=[("a", "b")]), 4),
        (wl.Drop(links=[("b", "a")]), 1),
        (wl.Corrupt("value", [1, 2]), 9),
    ],
)
def test_filters(fault, worlds):
    assert search(pair(fault, budget=None), strategy="exhaustive").branches == worlds


@dataclass
class Alarmed(Recorder):
    def on_start(self, ctx):
        ctx.set_timer("replaced", after=1)
        ctx.set_timer("first", after=3)
        ctx.set_timer("replaced", after=3)
        ctx.set_timer("cancelled", after=2)
        ctx.cancel_timer("cancelled")
        ctx.cancel_timer("never set")

    def on_timer(self, ctx, name):
        self.got.append((ctx.now, name))


def test_deliveries_come_before_timers_and_each_in_order_of_scheduling():
    @wl.scenario
    def scenario(world):
        world.role("b", Alarmed())
        world.observe("b", Note("seen"), at=3)
        world.truth(Note("unseen"), at=1)

    trace = wl.replay(scenario).trace
    assert trace.state("b").got == [(3, "seen"), (3, "first"), (3, "replaced")]
    assert [(e.time, e.subject) for e in trace.truth] == [(1, "unseen"), (3, "seen")]


def test_the_two_views_and_past_states():
    trace = wl.replay(pair(), [on("delay", by=5)]).trace
    assert [e.subject for e in trace.as_known_at("b", 5)] == ["y"]
    assert [
        (e.subject, e.event_time, e.received_time, e.source) for e in trace.as_observed_at("b", 1)
    ] == [("x", 0, 6, "a")]
    assert [len(trace.state("b", at=tick).got) for tick in (6, 2, 3)] == [2, 0, 1]
    decision = trace.decisions(Note)[0]
    assert trace.events[decision.causes[0]].kind == "receive"


@dataclass
class Writer:
    draws: list = field(default_factory=list)

    def on_start(self, ctx):
        pages = ["one"]
        ctx.disk["pages"] = pages
        pages.append("never written")
        ctx.send("b", Note("x"))
        ctx.disk["sent"] = ctx.random.randrange(10**9)
        ctx.set_timer("later", after=2)

    def on_timer(self, ctx, name):
        ctx.send("b", Note("timer"))

    def on_restart(self, ctx):
        ctx.send("b", Note(f"restarted with {dict(ctx.disk)}"))


@wl.scenario
def writing(world):
    world.role("a", Writer())
    world.role("b", Recorder())


AFTER_DISK = {"role": "a", "after": "disk", "subject": "pages", "for": 4}


def test_a_crash_between_outputs_keeps_only_what_came_before():
    got = wl.replay(writing, [{"kind": "crash"} | AFTER_DISK]).trace.state("b").got
    assert got == [(5, "restarted with {'pages': ['one']}")]


def test_a_pause_between_outputs_puts_off_the_rest():
    trace = wl.replay(writing, [{"kind": "pause"} | AFTER_DISK]).trace
    assert trace.state("b").got == [(5, "x"), (7, "timer")]
    assert trace.disk("a") == wl.replay(writing).trace.disk("a")


CALLS = []


class Counted:
    def on_message(self, ctx, body):
        CALLS.append(body)
        ctx.send(ctx.name, Note("x", body.value + 1))


def long_prefix(lock):
    @wl.scenario
    def scenario(world):
        world.role("a", Counted()).lock = lock()
        world.observe("a", Note("x"))
        world.allow(wl.Delay(up_to=5, between=(300, 305)))
        world.stop(at=305)

    return scenario


def test_a_branch_skips_the_prefix_unless_a_role_cannot_be_copied():
    results, calls = [], []
    for lock in (dict, threading.Lock):
        CALLS.clear()
        results.append(search(long_prefix(lock), strategy="exhaustive"))
        calls.append(len(CALLS))
    assert results[0].digest == results[1].digest
    assert calls[0] < 500 and calls[1] > 300 * results[1].branches


@pytest.mark.parametrize(
    ("action", "limit"),
    [
        (lambda ctx: ctx.set_timer("again", after=0), "at tick 0, it met the step limit"),
        (lambda ctx: [ctx.send("a", Note("x")) for _ in range(50)], "pending"),
        (lambda ctx: ctx.set_timer("again", after=1), "steps"),
    ],
)
def test_an_endless_world_is_unknown(action, limit):
    class Endless:
        def on_start(self, ctx, *_):
            action(ctx)

        on_timer = on_message = on_start

    result = search(wl.scenario(lambda world: world.role("a", Endless())))
    assert (result.verdict, result.evidence, result.stop_reason) == (
        "UNKNOWN",
        "UNKNOWN",
        "step_limit",
    )
    assert limit in result.unknown[0]["reason"]


NOT_IN_A_KEY = {
    "the same in every state": "constants guards judge raced",
    "the model checker adds it": "hosts stopped",
    "only the log shows it": "applied cause counts decided facts log order",
    "the model checker bounds it": "step_limit steps",
    "such a state has no future": "ended undecided",
    "only for listing assumptions": "this_tick unvaried",
    "unset between steps": "after_fault after_step armed caller chooser emitters "
    "errors on_put_off points has_varied shows_messages tries_orders watched",
    "only processes have them, and those are never merged": "exited held listening systems "
    "conversations named withheld ends lock_waiters signalled chores",
    "made again from the agenda": "_environment",
}


def unaccounted_fields(state):
    """Those of the kernel's state that are neither in its key nor have a reason not to be."""
    values = {name: getattr(state, name) for name in state.__slots__}
    parts = {name: value for name, value in values.items() if hasattr(value, "__slots__")}
    fields = {*values} - {*parts} | {name for part in parts.values() for name in part.__slots__}
    return fields ^ keys.KEYED.union(*map(str.split, NOT_IN_A_KEY.values()))


def test_each_field_of_a_state_is_in_its_key_or_has_a_reason_not_to_be():
    assert unaccounted_fields(Kernel.of(Runner(pair()).plan()).state) == set()


class Numbers:
    timed = ("b",)
    of_value = of_data = staticmethod(repr)


def _message(state):
    return next(entry for entry in state.agenda.pending() if type(entry) is Message)


CHANGES = {
    "now": lambda s: setattr(s.agenda, "now", s.agenda.now - 1),
    "due": lambda s: s.agenda.due.append(_message(s)._replace(rank=-5)),
    "ticks": lambda s: s.agenda.schedule(_message(s)._replace(rank=-5, due=9)),
    "timers": lambda s: s.roles.timers.update({("a", "t"): Timer(1, 5, "a", "t", 0)}),
    "stored": lambda s: s.roles.stored.update(b={"key": b"1"}),
    "backlogs": lambda s: s.roles.defer("b", _message(s)),
    "away": lambda s: s.roles.bring_back("b"),
    "skews": lambda s: setattr(s.roles, "skews", {"a": 1}),
    "seeds": lambda s: setattr(s.roles, "seeds", {"a": 1}),
    "joined": lambda s: s.links.joined.update(b=7),
    "passed": lambda s: s.links.passed.update(b=7),
    "early": lambda s: s.links.early.update({Turn("b", 3): None}),
    "cuts": lambda s: setattr(s.links, "cuts", (Cut((("a", "b"),), (), "", True, 9),)),
    "parked": lambda s: setattr(s.links, "parked", (_message(s)._replace(rank=-5),)),
}


@pytest.mark.parametrize("field", sorted(keys.KEYED))
def test_a_change_to_a_keyed_field_changes_the_key(field):
    states = []

    def drive(kernel):
        kernel.run(0)
        states.extend(kernel.state.copy() for _ in range(3))

    pause = parse_schedule([{"kind": "pause", "role": "b", "at": 0, "for": 5}])
    Runner(pair(ordered=True)).run(pause, None, lambda: drive)
    CHANGES[field](states[2])
    one, same, changed = (repr(keys.key(state, Numbers, {}, None)) for state in states)
    assert one == same != changed


@pytest.mark.parametrize("shape", rings.SHAPES)
def test_the_memory_of_a_search_grows_with_the_baseline_and_not_its_square(shape, monkeypatch):
    monkeypatch.setattr("worldline.hosts.cached.MAX_REFERENCES", 100_000)
    monkeypatch.setattr("worldline.search.modelcheck.frontier.MAX_ENTRIES", 20_000)
    peaks = []
    for messages in (200, 800):
        scenario = wl.scenario(cases={"ring": {"shape": shape, "messages": messages}})
        tracemalloc.start()
        search(scenario(rings.ring.function), branches=3)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 6 * peaks[0]
