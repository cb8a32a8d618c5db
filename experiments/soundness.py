"""Every strategy against plain replay, on generated scenarios that mix state idioms with faults.

The oracle replays each schedule in a process of its own, which has only imported the scenario.
Usage: `python -m experiments.soundness [SCENARIOS] [WORKERS]`.
"""

import itertools
import os
import pickle
import sys
import tempfile
import textwrap
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from typing import Any

import worldline as wl
from experiments.common import record, search
from experiments.idioms import IDIOMS, Idiom
from worldline.api.scenario import Scenario
from worldline.machine import ambient
from worldline.memory.aliases import Globals
from worldline.run.loader import load
from worldline.search import engine
from worldline.search.coverage import Coverage

Json = dict[str, Any]
BUDGET = 2
STRATEGIES = ("guided", "model checker", "exhaustive", "random")

# Each fault, with its interventions on one message, and those that need no message.
FAULTS: dict[str, tuple[list[Json], list[Json]]] = {
    "wl.Drop()": ([{"kind": "drop"}], []),
    "wl.Delay(up_to=1)": ([{"kind": "delay", "by": 1}], []),
    "wl.Duplicate()": ([{"kind": "duplicate", "by": 1}], []),
    "wl.Reorder()": ([{"kind": "reorder"}], []),
    "wl.Corrupt('value', [0])": ([{"kind": "corrupt", "field": "value", "value": 0}], []),
    "wl.Crash(1, roles=['a'], between=(2, 3), mid_handler=False)": (
        [],
        [{"kind": "crash", "role": "a", "at": at, "for": 1} for at in (2, 3)],
    ),
    "wl.Hold(2, at_least=2, links=[('client', 'a')], between=(1, 2))": (
        [],
        [{"kind": "hold", "links": [["client", "a"]], "at": at, "for": 2} for at in (1, 2)],
    ),
}

_MODULE = """\
import builtins, collections, contextvars, decimal, enum, functools, io, itertools, logging
import math, os, random, sys, threading, weakref
from dataclasses import dataclass, field, make_dataclass
import worldline as wl

SEEN = set()
FORBIDDEN = None

@dataclass(frozen=True)
class Update:
    value: int

class Client:
    def on_start(self, ctx):
        ctx.send("a", Update({first}))
        ctx.set_timer("second", after=1)

    def on_timer(self, ctx, name):
        ctx.send("a", Update({second}))
{roles}
@wl.invariant("view")
def view(trace):
    found = tuple((d.source, d.body.value) for d in trace.decisions())
    SEEN.add(found)
    return found != FORBIDDEN

@wl.scenario
def scenario(world):
    world.role("client", Client())
{declarations}
    world.allow({faults}, budget={budget})
    world.check(view)
    world.stop(at=12)
"""
_ROLE = """
{top}

class Role@:
{body}

    def __init__(self):
        {init}

    def on_start(self, ctx):
        {start}
        ctx.set_timer("use", after={after})

    def on_message(self, ctx, body):
        v = ({get}) * {factor} + body.value
        v %= 3
        {put}

    def on_timer(self, ctx, name):
        v = {get}
        {use}
"""


def source(seed: int) -> tuple[str, list[str], list[str]]:
    """A scenario's text, its idioms and its faults. Consecutive seeds take each idiom in turn."""
    random = Random(seed)
    names = [list(IDIOMS)[seed % len(IDIOMS)]]
    names += random.sample(list(IDIOMS), random.random() < 0.3)
    faults = random.sample(list(FAULTS), 1 + (len(names) == 1 and random.random() < 0.5))
    roles = declarations = ""
    for name, role in zip(names, "ab", strict=False):
        idiom: Idiom = IDIOMS[name]
        pieces = {key: text or "pass" for key, text in idiom._asdict().items()}
        pieces["body"] = textwrap.indent(pieces["body"], "    ")
        passes_on = role == "a" and len(names) > 1
        use = 'ctx.send("b", Update(v))' if passes_on else "ctx.decide(Update(v))"
        after, factor = 5 if role == "a" else 9, random.randrange(3)
        roles += _ROLE.format(**pieces, use=use, after=after, factor=factor).replace("@", role)
        declare = f'    role = world.role("@", Role@())\n    {pieces["declare"]}\n'
        declarations += declare.replace("@", role)
    first, second = random.sample(range(3), 2)
    filled = {"roles": roles, "declarations": declarations, "faults": ", ".join(faults)}
    return _MODULE.format(first=first, second=second, budget=BUDGET, **filled), names, faults


def forked(work: Callable[[], Any]) -> Any:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, pickle.dumps(work()))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(data)


def _replay(scenario: Scenario, schedule: list[Json]) -> tuple[Any, str, list[Json]] | None:
    """Its view, its verdict and its messages. None if part of the schedule found no target."""
    result = wl.replay(scenario, schedule)
    if result.unapplied:
        return None
    counts: Counter[tuple[str, Any]] = Counter()
    messages = []
    for event in result.trace.events:
        if event.kind == "send":
            counts[event.source, event.to] += 1
            nth = counts[event.source, event.to]
            messages.append({"from": event.source, "to": event.to, "schema": "Update", "nth": nth})
    view = tuple((d.source, d.body.value) for d in result.trace.decisions())
    return view, result.verdict, messages


def oracle(scenario: Scenario, faults: list[str]) -> Counter[Any]:
    """How many worlds give each view, by adding any intervention to any world."""
    views: Counter[Any] = Counter()
    queue: list[list[Json]] = [[]]
    tried = set()
    while queue:
        schedule = queue.pop()
        if (found := forked(lambda: _replay(scenario, schedule))) is None:  # noqa: B023
            continue
        view, verdict, messages = found
        assert verdict == "PASS", (schedule, verdict)
        views[view] += 1
        for on_message, timed in map(FAULTS.__getitem__, faults if len(schedule) < BUDGET else ()):
            struck = [m for m in messages if not any(m.items() <= h.items() for h in schedule)]
            for hit in [*timed, *(m | h for m, h in itertools.product(struck, on_message))]:
                key = frozenset(map(repr, [*schedule, hit]))
                if hit not in schedule and key not in tried:
                    tried.add(key)
                    queue.append([*schedule, hit])
    return views


def _search(scenario: Scenario, strategy: str, forbidden: Any) -> tuple[Any, ...]:
    engine.STRATEGIES["model checker"] = lambda seed, space_for, met: Coverage(space_for, met)
    names = scenario.function.__globals__
    names["FORBIDDEN"] = forbidden
    result = search(scenario, strategy=strategy, branches=8 if strategy == "random" else 1000)
    schedules = [failure.schedule for failure in result.failures]
    case = result.cases[0] if result.cases else {}
    return names["SEEN"], case.get("complete"), schedules, "unmerged" in case


def _disagreements(scenario: Scenario, faults: list[str], tally: Counter[str]) -> Iterator[str]:
    views = oracle(scenario, faults)
    tally["worlds replayed"] += views.total()
    for strategy in STRATEGIES:
        seen, complete, _, unmerged = forked(lambda: _search(scenario, strategy, None))  # noqa: B023
        tally["merged"] += strategy == "guided" and not unmerged
        if seen - views.keys():
            yield f"{strategy} saw what no replay shows: {seen - views.keys()}"
        if strategy != "random" and not (complete and seen == views.keys()):
            yield f"{strategy} missed {views.keys() - seen}"
    rarest = min(views, key=lambda view: (views[view], view))
    schedules = forked(lambda: _search(scenario, "guided", rarest))[2]
    replays = [forked(lambda: _replay(scenario, schedule)) for schedule in schedules]  # noqa: B023
    if [found and found[0] for found in replays] != [rarest]:
        yield f"guided search gave {schedules} for {rarest}"


def check(seed: int) -> tuple[list[str], Counter[str]]:
    """The disagreements on one scenario. This process is left as it was."""

    def work() -> tuple[list[str], Counter[str]]:
        text, names, faults = source(seed)
        tally: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "generated.py").write_text(text)
            scenario = load(Path(folder, "generated.py"))
            with ambient.patched():  # These run none of it, and save each child some reading.
                Globals(scenario)
            found = list(_disagreements(scenario, faults, tally))
        return [f"seed {seed}, {names}, {faults}: {text}" for text in found], tally

    for name in wl.__all__:
        getattr(wl, name)
    with ambient.patched():
        pass
    return forked(work)  # type: ignore[no-any-return]


def main(scenarios: int = 10_000, workers: int = 1) -> None:
    disagreements: list[str] = []
    total: Counter[str] = Counter()
    with ProcessPoolExecutor(workers) as pool:
        for found, tally in pool.map(check, range(scenarios), chunksize=10):
            print(*found, sep="\n", end="\n" * bool(found), file=sys.stderr)
            disagreements += found
            total += tally
    figures = {"scenarios": scenarios, "idioms": len(IDIOMS), **total}
    record("soundness", figures | {"disagreements": disagreements})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
