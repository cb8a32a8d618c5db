"""How a world starts when its state cannot be copied, and what the result says of it."""

import itertools
import os
import threading
from dataclasses import dataclass

import pytest
from helpers import Note, Relay, on, search

import worldline as wl

HOLDER = """
    {top}

    @dataclass(frozen=True)
    class Update:
        subject: str

    class Client:
        def on_start(self, ctx):
            ctx.send("holder", Update("data"))
            ctx.send("holder", Update("ping"))

    class Holder:
        def on_start(self, ctx):
            ctx.set_timer("timeout", after=10)

        def on_message(self, ctx, body):
            if body.subject == "data":
                {put}
            else:
                ctx.cancel_timer("timeout")

        def on_timer(self, ctx, name):
            ctx.decide(Update("fresh" if {get} else "stale"))

    @wl.scenario
    def scenario(world):
        world.role("client", Client())
        world.role("holder", Holder())
        world.allow(wl.Drop(), budget=2)
        world.check(wl.invariant("fresh")(lambda t: not t.decisions()(Update, "stale")))
"""
PUT, GET = "holder.py:20", "holder.py:25"
HELPER = "SEEN = []\ndef put(): SEEN.append(1)\ndef get(): return SEEN"


@pytest.mark.parametrize(
    ("top", "put", "get", "line", "cause"),
    [
        ("D = {}", "D.setdefault('x')", "D", PUT, "changes state that is kept outside its role"),
        ("import helper", "helper.put()", "helper.get()", "helper.py:4", "outside its role"),
        ("", "import helper; helper.put()", "__import__('helper').get()", PUT, "imports a module"),
        ("", "self.g = (x for x in 'x')", "hasattr(self, 'g')", PUT, "class generator"),
        ("", "self.ctx = ctx", "hasattr(self, 'ctx')", PUT, "with ctx"),
        ("import os", "os.putenv('A', ''); self.x = 1", "hasattr(self, 'x')", PUT, "posix.putenv"),
        ("G = iter([1])", "next(G)", "not list(G)", PUT, "class list_iterator"),
        ("X = (1,)", "self.x = X", "getattr(self, 'x', 0) is X", GET, "uses `is`"),
    ],
)
def test_falling_back_finds_the_failure_and_names_the_line(write, top, put, get, line, cause):
    write("helper.py", HELPER)
    path = write("holder.py", HOLDER.format(top=top or "pass", put=put, get=get))
    result = search(path)
    assert [len(failure.schedule) for failure in result.failures] == [2]
    assert result.cases[0]["unmerged"].startswith(line) and cause in result.cases[0]["unmerged"]
    proof = search(path, budget=1)
    assert (proof.evidence, proof.cases[0]["worlds"]) == ("PROVED_WITHIN_MODEL", 3)


def test_the_terminal_says_why_reductions_were_off(cli, write):
    write("holder.py", HOLDER.format(top="D = {}", put="D.setdefault('x')", get="D"))
    for budget in (1, 2):
        told = cli("explore", "holder.py", "--budget", budget).stdout
        assert f"because {PUT} changes state" in told


def test_enums_and_classes_may_be_compared_with_is(write):
    top = "import enum; Kind = enum.Enum('Kind', 'A B')"
    get = "type(self) is not type(ctx) and hasattr(self, 'new') and Kind.A is self.new"
    path = write("holder.py", HOLDER.format(top=top, put="self.new = Kind.A", get=get))
    assert search(path, budget=1).cases[0]["states"] and search(path).verdict == "FAIL"


def passing(role, *faults, check=bool):
    @wl.scenario
    def scenario(world):
        world.role("a", Relay())
        world.role("b", role())
        world.observe("a", Note("x"))
        world.observe("a", Note("y"), at=4)
        world.allow(*faults or [wl.Drop()])
        world.check(wl.invariant("it")(check))
        world.stop(at=9)

    return scenario


def test_a_declaration_that_changes_a_global_starts_clean_each_time():
    made = []

    class Numbered:
        def __init__(self):
            made.append(self)
            self.number = len(made)

    scenario = passing(Numbered, check=lambda trace: trace.state("b").number == 1)
    assert wl.explore(scenario).evidence == "PROVED_WITHIN_MODEL" and not made


def test_a_body_with_a_mutable_attribute_is_not_shared_between_worlds():
    @dataclass(frozen=True)
    class Parcel:
        def __post_init__(self):
            object.__setattr__(self, "stamps", [])

    class Sorter:
        def on_start(self, ctx):
            ctx.send("b", Parcel())

        def on_message(self, ctx, body):
            if isinstance(body, Parcel):
                body.stamps.append(ctx.now)
                assert len(body.stamps) == 1

    for strategy in ("guided", "exhaustive"):
        assert search(passing(Sorter, wl.Delay(up_to=3)), strategy=strategy).verdict == "PASS"


@pytest.mark.parametrize("extra", [dict, threading.Lock], ids=["copied", "declared again"])
def test_a_crash_keeps_what_a_role_shares_with_an_invariant(extra):
    @dataclass
    class Reporter:
        report: object
        extra: object
        count: int = 0

        def on_message(self, ctx, body):
            self.count += 1
            self.report(self.count)

    @wl.scenario
    def scenario(world):
        counts = []
        crash = wl.Crash(restart_after=1, roles=["b"], between=(2, 2), mid_handler=False)
        role = Reporter(counts.append, extra())
        passing(lambda: role, crash, check=lambda trace: counts != [1, 1])(world)

    assert [failure.schedule[0]["kind"] for failure in search(scenario).failures] == ["crash"]


def test_a_past_state_is_replayed_from_clean_globals():
    seen = []

    class Counter:
        count = 0

        def on_message(self, ctx, body):
            seen.append(body)
            self.count = len(seen)

    def check(trace):
        return [trace.state("b", at=tick).count for tick in (2, 6, 0)] + [len(seen)] == [1, 2, 0, 2]

    assert wl.replay(passing(Counter, check=check)).verdict == "PASS"


def test_replay_leaves_its_effects_for_the_caller_and_not_for_the_next_world():
    totals = {"got": 0}

    class Counter:
        def on_message(self, ctx, body):
            totals["got"] += 1

    scenario = passing(Counter)
    wl.replay(scenario)
    assert totals == {"got": 2}
    wl.replay(scenario, [on("drop")])
    assert totals == {"got": 1}
    totals["got"] = 10  # The caller's own change stands.
    wl.replay(scenario)
    assert totals == {"got": 12}


def test_replay_puts_back_a_counter_in_a_library():
    """asyncpg numbers its prepared statements from a global, and sends those names."""
    new_name = pytest.importorskip("asyncpg").Connection._get_unique_id

    class Client:
        def on_message(self, ctx, body):
            ctx.decide(Note(new_name(None, "statement")))

    scenario = passing(Client)
    assert wl.replay(scenario).digest == wl.replay(scenario).digest


@pytest.mark.parametrize("isolated", [False, True])
def test_a_list_that_is_only_added_to_collects_from_every_world(isolated):
    sizes, numbers = [], itertools.count() if isolated else None

    class Decider:
        def on_message(self, ctx, body):
            ctx.decide(Note("x", next(numbers) if numbers else 0))

    scenario = passing(Decider, check=lambda trace: sizes.append(len(trace.decisions())))
    search(scenario, strategy="exhaustive")
    assert sizes == [2, 1, 1]


def test_a_world_that_kills_its_process_is_unknown(tmp_path):
    class Fatal:
        def on_message(self, ctx, body):
            if ctx.now == 2:
                os._exit(9)

    scenario = passing(Fatal, wl.Delay(up_to=1))
    result = wl.explore(scenario, out=tmp_path)
    assert result.verdict == "UNKNOWN" and "status 9" in result.unknown[0]["reason"]
    assert wl.replay(scenario, [on("delay", by=1)], out=tmp_path).verdict == "UNKNOWN"


def test_a_failure_in_a_child_process_is_explained_with_its_local_classes(tmp_path):
    numbers = itertools.count()

    @wl.scenario
    def scenario(world):
        @dataclass(frozen=True)
        class Ticket:
            number: int

        class Clerk:
            def on_message(self, ctx, body):
                ctx.decide(Ticket(next(numbers)))

        passing(Clerk, check=lambda t: len(t.decisions()) == 2 or wl.Fail("", t.decisions()))(world)

    [failure] = wl.explore(scenario, out=tmp_path).failures
    assert [item["text"] for item in failure.witness] == ["b decides Ticket(0)"]
    assert next(numbers) == 0


MAILBOX = """
    class Box:
        value = 0

        @classmethod
        def put(self, value):
            self.value = value

    class Writer:
        def on_start(self, ctx):
            {put}

    class Reader:
        def on_start(self, ctx):
            ctx.set_timer("look", after=1)

        def on_timer(self, ctx, name):
            ctx.decide(Seen(Box.value))
            {clear}

    @dataclass(frozen=True)
    class Seen:
        value: int

    @wl.scenario
    def scenario(world):
        world.role("writer", Writer())
        world.role("reader", Reader())
"""


@pytest.mark.parametrize(
    ("put", "clear"),
    [
        ("Box.value = 1", "Box.value = 0"),
        ("Box.value += 1", "Box.value -= 1"),
        ("Box.put(1)", "Box.put(0)"),
    ],
)
def test_a_class_that_carries_a_value_between_roles_is_noticed_though_it_ends_as_it_began(
    write, put, clear
):
    text = MAILBOX.format(put=put, clear=clear)
    if "put" not in put:
        text = text.replace("@classmethod", "")
    (failure,) = search(write("mailbox_on_class.py", text)).failures
    assert failure.invariant == "decision.used_only_receipts" and "reader" in failure.reason
