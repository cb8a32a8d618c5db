"""Crashes at every line of generated programs, beside the search's own choice of sites.

The oracle shares no code with Worldline. It runs a program's handlers itself, and stops one at each
of its lines in turn. Both sides list what an invariant could see at the end: the decisions, each
role's disk, and the shared objects. Usage: `python -m experiments.crash_oracle [PROGRAMS]`.
"""

import heapq
import itertools
import runpy
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import worldline as wl
from experiments.common import record, search

ROLES, STOP, DOWN_TICKS = ("a", "b"), 7, 2
Outcome = str

_STATEMENTS = (
    "self.n += 1",
    "self.n = self.n * 2 % 5",
    "ctx.decide(Item(self.n, hops))",
    "ctx.disk['n'] = self.n",
    "ctx.send(self.peer, Item(self.n, hops + 1))",
    "ctx.send(self.peer, Item(self.n, hops + 1))",
)
_SHARED_STATEMENTS = (
    "table['x'] = self.n + 1",
    "table['y'] += 1",
    "self.n = table['x']",
    "row = table['row']",
    "row.append(self.n)",
    "table['row'] = row = [hops]",
    "self.store.put(self.n)",
    "self.n = self.store.total % 3",
    "ctx.send(self.peer, Item(self.store.put(1), hops + 1))",
    "Role.count = self.n + 1",
    "add_to(table, hops)",
)
# Roles that learn from each other through memory fail, so each has outside objects of its own.
_TEMPLATE = """\
from dataclasses import dataclass

@dataclass(frozen=True)
class Item:
    n: int
    hops: int

class Store:
    def __init__(self):
        self.items, self.total = [], 0

    def put(self, n):
        self.items.append(n)
        self.total += n
        return self.total

def add_to(table, n):
    table['x'] += n
    table['y'] -= n

def make(peer):
    table, store = {{'x': 0, 'y': 0, 'row': []}}, Store()

    class Role:
        count = 0

        def __init__(self, peer, store):
            self.peer, self.store, self.n = peer, store, 0

        def on_start(self, ctx):
            self.n, hops, row = ctx.disk.get('n', 0), 0, []
{start}
            ctx.send(self.peer, Item(self.n, 0))

        def on_message(self, ctx, body):
            hops, row = body.hops, []
            if hops > 1:
                return
            self.n += body.n
{message}

    def shared():
        return table, store.items, store.total, Role.count

    return (lambda: Role(peer, store)), shared
"""


def source(seed: int) -> str:
    """A quarter of the programs keep to their own roles."""
    random = Random(seed)
    statements = _STATEMENTS + (_SHARED_STATEMENTS if seed % 4 else ())

    def block(most: int) -> str:
        lines = []
        for _ in range(random.randint(1, most)):
            if random.random() < 0.2:
                lines += [
                    f"if self.n % 2 == {random.randrange(2)}:",
                    "    " + random.choice(statements),
                ]
            else:
                lines.append(random.choice(statements))
        return "\n".join(" " * 12 + line for line in lines)

    return _TEMPLATE.format(start=block(2), message=block(4))


def _made(make: Any) -> dict[str, Any]:
    """For each role, a function that makes it and one that shows its outside objects."""
    return {name: make(peer) for name, peer in zip(ROLES, reversed(ROLES), strict=True)}


def _outcome(decisions: list[Any], disks: list[Any], made: dict[str, Any]) -> Outcome:
    return repr((decisions, disks, [shared() for _, shared in made.values()]))


# The oracle


class _Crashed(BaseException):
    pass


class _Context:
    def __init__(self, world: "_World", name: str) -> None:
        self.world, self.name, self.disk = world, name, dict[str, int]()

    def send(self, to: str, body: Any) -> None:
        if self.world.is_the_moment():  # Its arguments may have changed something.
            raise _Crashed
        heapq.heappush(self.world.due, (self.world.now + 1, 1, next(self.world.order), to, body))

    def decide(self, body: Any) -> None:
        self.world.decisions.append((self.world.now, self.name, body))


class _World:
    """One run, which crashes a role at the nth moment: a line, a send, or the start of a tick."""

    def __init__(self, make: Any, path: str, crash_at: int) -> None:
        self.made, self.path, self.moments_left = _made(make), path, crash_at
        self.now, self.order, self.decisions = 0, itertools.count(), list[Any]()
        self.due: list[Any] = [(0, 0, next(self.order), name, None) for name in ROLES]
        self.contexts = {name: _Context(self, name) for name in ROLES}
        self.roles = {name: new_role() for name, (new_role, _) in self.made.items()}

    def is_the_moment(self) -> bool:
        self.moments_left -= 1
        return self.moments_left == 0

    def _crash(self, name: str) -> None:
        self.roles[name] = None
        heapq.heappush(self.due, (self.now + DOWN_TICKS, 0, next(self.order), name, "restart"))

    def _trace(self, frame: Any, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename != self.path or code.co_qualname.startswith("Store."):
            return None
        is_last = event == "return" and code.co_name.startswith("on_")
        if (event == "line" or is_last) and self.is_the_moment():
            raise _Crashed
        return self._trace

    def _handle(self, name: str, body: Any) -> None:
        if body == "restart":
            self.roles[name], body = self.made[name][0](), None
        if (role := self.roles[name]) is None:
            return
        before = sys.gettrace()
        sys.settrace(self._trace)
        try:
            context = self.contexts[name]
            role.on_start(context) if body is None else role.on_message(context, body)
        except _Crashed:
            self._crash(name)
        finally:
            sys.settrace(before)

    def run(self) -> Outcome:
        for self.now in range(STOP + 1):
            for name in ROLES:
                if self.is_the_moment():
                    self._crash(name)
            while self.due and self.due[0][0] == self.now:
                self._handle(*heapq.heappop(self.due)[3:])
        return _outcome(self.decisions, [c.disk for c in self.contexts.values()], self.made)


def _every_crash(make: Any, path: str) -> Iterator[Outcome]:
    for crash_at in itertools.count(1):
        world = _World(make, path, crash_at)
        yield world.run()
        if world.moments_left > 0:  # It never crashed.
            return


# The search


def _searched(make: Any) -> tuple[set[Outcome], Any]:
    seen: set[Outcome] = set()

    @wl.scenario
    def scenario(world: wl.World) -> None:
        made = _made(make)
        for name, (new_role, _) in made.items():
            world.role(name, new_role())

        @wl.invariant("seen")
        def note(trace: wl.Trace) -> None:
            decisions = [(each.time, each.source, each.body) for each in trace.decisions()]
            seen.add(_outcome(decisions, [trace.disk(name) for name in ROLES], made))

        world.allow(wl.Crash(restart_after=DOWN_TICKS))
        world.check(note)
        world.stop(at=STOP)

    return seen, search(scenario)


def compare(seed: int, folder: Path) -> dict[str, Any]:
    path = folder / f"program{seed}.py"
    path.write_text(source(seed))
    make = runpy.run_path(str(path))["make"]
    every = [*_every_crash(make, str(path))]
    seen, result = _searched(make)
    return {
        "oracle_worlds": len(every),
        "branches": result.branches,
        "is_proved": result.evidence == "PROVED_WITHIN_MODEL",
        "missed": sorted({*every} - seen),
        "invented": sorted(seen - {*every}),
    }


def main(programs: int) -> None:
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        rows = {seed: compare(seed, Path(folder)) for seed in range(programs)}
    proved = {seed: row for seed, row in rows.items() if row["is_proved"]}
    figures = {
        "programs": programs,
        "proved": len(proved),
        "proved_with_a_miss": [seed for seed, row in proved.items() if row["missed"]],
        "sampled_with_a_miss": [s for s, row in rows.items() if row["missed"] and s not in proved],
        "with_an_invented_outcome": [seed for seed, row in rows.items() if row["invented"]],
        **{name: sum(row[name] for row in rows.values()) for name in ("oracle_worlds", "branches")},
        "cpu_seconds": round(time.process_time() - started),
    }
    record("crash_oracle", figures)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000)
