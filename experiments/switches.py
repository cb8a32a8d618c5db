"""Compares the reduced search under Preempt with a search that switches threads at every line.

The second is an oracle, and shares no code with the machine. It runs each thread as a generator
that yields before each line. Both must find the same set of outcomes for each generated program.
"""

import multiprocessing
import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from random import Random
from typing import Any, NamedTuple

import worldline as wl
from experiments.common import record
from worldline.model.findings import DEADLOCK
from worldline.run.runner import Runner
from worldline.search.enumeration import Enumeration
from worldline.search.executor import Executor

PROGRAMS = 2_000

# Each place has lines that read it into `seen`, and lines that write the value {} to it.
_PLACES = (
    (["seen += (shared,)"], ["shared = {}", "shared += 1"]),
    (["seen += (cell,)"], ["cell = {}", "cell = cell + 1"]),
    (["seen += (box.a,)", "seen += (box.__dict__['a'],)"], ["box.a = {}", "setattr(box, 'a', {})"]),
    (["seen += (box.kind,)", "seen += (Box.kind,)"], ["Box.kind = {}", "box.kind = {}"]),
    (["seen += (slots.b,)"], ["slots.b = {}", "slots.b += 1"]),
    (
        ["seen += (table.get(1),)", "seen += (2 in table,)", "seen += (len(table), )"],
        ["table[1] = {}", "table[2] = {}", "table.pop(1, 0)", "table.setdefault(2, {})"],
    ),
    (
        ["seen += (*row,)", "seen += (row[0],)", "seen += (sum(row),)", "seen += (f'{nested}',)"],
        ["row.append({})", "row[0] = {}", "heappush(row, -{})", "row.reverse()", "row[1:] = [{}]"],
    ),
    (["seen += (not members,)", "seen += (members == {1},)"], ["members.add({} % 2)"]),
    (["seen += (next(counter),)"], ["next(counter)"]),
)
# How often a program has so many threads beside its main one, and such a budget.
_SIZES = {(1, 2): 18, (1, 3): 10, (2, 1): 24, (2, 2): 26, (2, 3): 1, (3, 1): 18, (3, 2): 3}
_TESTS = ("shared", "cell", "box.a", "box.kind", "slots.b", "table", "row[0]", "members")
_PRELUDE = """\
from heapq import heappush
from itertools import count

def main():
    global shared
    class Box:
        kind = 0
    class Slots:
        __slots__ = ("b",)
    shared = cell = 0
    box, slots, table, row, members, counter = Box(), Slots(), {}, [0], set(), count()
    box.a = slots.b = 0
    nested, locks, line = {"row": row}, (Lock(), Lock()), SimpleQueue()
"""
_STATE = "shared, cell, box.a, box.kind, Box.kind, slots.b, table, row, members, next(counter)"


class Program(NamedTuple):
    threads: list[list[str]]  # The lines of each. The first is the main thread.
    budget: int


def generate(seed: int) -> Program:
    """A line that starts with `!` may block."""
    random = Random(seed)
    [(count, budget)] = random.choices([*_SIZES], [*_SIZES.values()])
    chosen = random.sample(range(len(_PLACES) - 1), 2)
    places = [_PLACES[n] for n in chosen] + [_PLACES[-1]] * (random.random() < 0.1)

    def plain() -> str:
        lines = random.choice(random.choice(places))
        return random.choice(lines).replace("{}", str(random.randint(1, 9)))

    def block(size: int, free: list[int]) -> Iterator[str]:
        for _ in range(size):
            draw = random.random()
            if draw < 0.17:
                yield f"if {random.choice(('', 'not '))}{_TESTS[random.choice(chosen)]}:"
                yield from ("    " + line for line in block(random.randint(1, 2), free))
            elif draw < 0.3 and free:
                lock, *others = random.sample(free, len(free))
                yield f"!locks[{lock}].acquire()"
                yield from block(random.randint(1, 2), others)
                yield f"locks[{lock}].release()"
            elif draw < 0.4:
                yield from random.choice(
                    (
                        ["line.put(1)"],
                        ["if line.qsize():", "    !line.get()"],
                        ["seen += (locks[0].locked(),)"],
                        ["if locks[1].acquire(False):", "    " + plain(), "    locks[1].release()"],
                        ["seen += (threads[-1].is_alive(),)"],
                        ["!sleep(0.001)"],
                    )
                )
            else:
                yield plain()

    most = 3 if budget + count < 5 else 2
    workers = [[*block(random.randint(1, most), [0, 1])] for _ in range(count)]
    main = [f"threads[{n}].start()" for n in range(count)]
    main += [f"!threads[{n}].join()" for n in random.sample(range(count), count)]
    if count == 1 or random.random() < 0.4:
        at = random.randrange(1, len(main))
        main[at:at] = block(3 if count == 1 else 1, [0, 1])
    return Program([main, *workers], budget)


def source(program: Program, is_oracle: bool) -> str:
    """In the oracle's version, each thread yields before each line, and before it ends."""

    def body(lines: list[str], indent: str) -> Iterator[str]:
        for line in lines:
            text = line.lstrip()
            margin = indent + line.removesuffix(text)
            if is_oracle:
                yield margin + "yield"
            yield margin + text.replace("!", "yield from " if is_oracle else "")
        if is_oracle:
            yield indent + "yield"

    lines = [_PRELUDE, f"    results = [None] * {len(program.threads) - 1}"]
    for number, own in enumerate(program.threads[1:]):
        lines += [f"    def work{number}():", "        global shared", "        nonlocal cell"]
        lines += body(["seen = ()", *own, f"results[{number}] = seen"], " " * 8)
    targets = (f"Thread(target=work{n})" for n in range(len(program.threads) - 1))
    lines += [f"    threads, seen = [{', '.join(targets)}], ()", *body(program.threads[0], "    ")]
    return "\n".join([*lines, f"    return report((seen, results, {_STATE}))", ""])


# The oracle

Steps = Generator[str | None, None, None]  # It yields None before a line, or why it blocks.


class Machine:
    """One run. `choose` gives a number below its argument, of which 0 costs nothing."""

    def __init__(self, choose: Callable[[int], int]) -> None:
        self.choose = choose
        self.ready: deque[Any] = deque()
        self.started: list[Any] = []
        self.held: list[Any] = []
        self.sleeping: list[Any] = []
        self.running: Any = None

    def wake(self, threads: list[Any]) -> None:
        self.ready += [t for t in threads if t not in self.ready and t not in self.held]

    def wait(self, is_over: Callable[[], Any], waiters: list[Any]) -> Steps:
        if not is_over():
            waiters.append(thread := self.running)
            while not is_over():
                yield "blocked"
                yield None
            waiters.remove(thread)

    def sleep(self, seconds: float) -> Steps:
        self.sleeping.append(self.running)
        yield "blocked"

    def run(self) -> None:
        while self.ready or self.held or self.sleeping:
            if not self.ready:  # The tick is over for those that are preempted, or else for all.
                waiting = self.held or self.sleeping
                self.ready += [thread for thread in self.started if thread in waiting]
                waiting.clear()
            self.running = thread = self.ready.popleft()
            for reason in thread.steps:
                if reason is not None or self._is_preempted(thread):
                    break
            else:
                thread.done = True
                self.wake(thread.joiners)

    def _is_preempted(self, thread: Any) -> bool:
        others = [*self.ready][1:] + self.held
        if not (self.ready or self.held) or not (choice := self.choose(len(others) + 2)):
            return False
        if choice <= len(others):  # Otherwise, the usual one goes next.
            chosen = others[choice - 1]
            (self.held if chosen in self.held else self.ready).remove(chosen)
            self.ready.appendleft(chosen)
        self.held.append(thread)
        return True


class Thread:
    def __init__(self, machine: Machine, target: Callable[[], Steps]) -> None:
        self.machine, self.steps, self.done = machine, target(), False
        self.joiners: list[Thread] = []

    def start(self) -> None:
        self.machine.started.append(self)
        self.machine.ready.append(self)

    def is_alive(self) -> bool:
        return self in self.machine.started and not self.done

    def join(self) -> Steps:
        return self.machine.wait(lambda: self.done, self.joiners)


class Tokens:
    """A lock, which starts with one token, or a queue."""

    def __init__(self, machine: Machine, count: int) -> None:
        self.machine, self.count = machine, count
        self.waiters: list[Thread] = []

    def get(self) -> Steps:
        yield from self.machine.wait(self.qsize, self.waiters)
        self.count -= 1

    def acquire(self, blocking: bool = True) -> Steps | bool:
        if blocking:
            return self.get()
        was_free, self.count = self.count > 0, 0
        return was_free

    def put(self, item: object = None) -> None:
        self.count += 1
        self.machine.wake(self.waiters)

    release = put

    def qsize(self) -> int:
        return self.count

    def locked(self) -> bool:
        return not self.count


def by_oracle(program: Program) -> tuple[set[str], int]:
    """Its outcomes under every schedule within the budget, and how many schedules there are."""
    code = compile(source(program, is_oracle=True), "oracle", "exec")
    outcomes, runs = set[str](), 0
    left: list[dict[int, int]] = [{}]  # Each schedule has a choice for some of the sites.
    while left:
        schedule, widths, found = left.pop(), list[int](), list[str]()

        def choose(width: int, schedule: Any = schedule, widths: Any = widths) -> int:
            widths.append(width)
            return int(schedule.get(len(widths) - 1, 0))

        machine = Machine(choose)
        names: dict[str, Any] = _oracle_names(machine) | {
            "report": lambda state, found=found: found.append(repr(state))
        }
        exec(code, names)
        Thread(machine, names["main"]).start()
        machine.run()
        outcomes.add(found[0] if found else DEADLOCK)
        runs += 1
        if len(schedule) < program.budget:
            sites = range(max(schedule, default=-1) + 1, len(widths))
            left += [schedule | {site: n} for site in sites for n in range(1, widths[site])]
    return outcomes, runs


def _oracle_names(machine: Machine) -> dict[str, Any]:
    return {
        "Thread": lambda target: Thread(machine, target),
        "Lock": lambda: Tokens(machine, 1),
        "SimpleQueue": lambda: Tokens(machine, 0),
        "sleep": machine.sleep,
    }


# The search

_IMPORTS = """\
from queue import SimpleQueue
from threading import Lock, Thread
from time import sleep
report = repr
"""


def by_search(program: Program) -> tuple[set[str], int]:
    """Its outcomes in a complete search, and how many worlds that ran."""
    names: dict[str, Any] = {"__name__": "generated"}
    exec(compile(_IMPORTS + source(program, is_oracle=False), "generated.py", "exec"), names)
    main = names["main"]

    def outcome(trace: wl.Trace) -> Any:
        return wl.Unknown(trace.state("p").result)

    @wl.scenario
    def scenario(world: wl.World) -> None:
        world.process("p", main)
        world.allow(wl.Preempt(), budget=program.budget)
        world.check(wl.invariant("outcome")(outcome))

    runner, strategy = Runner(scenario), Enumeration()
    executor = Executor(runner)
    outcomes, worlds = set[str](), 0
    with runner.inside(runner.template()):  # So the machine's patches are applied only once.
        while (task := strategy.propose()) is not None:
            result = executor.execute(task)
            strategy.absorb(task, result)
            outcomes.update(result.failed, (reason for _, reason in result.unknown))
            worlds += 1
    return outcomes, worlds


def _both(seed: int) -> tuple[int, tuple[set[str], int], tuple[set[str], int]]:
    return seed, by_oracle(generate(seed)), by_search(generate(seed))


def compare(seeds: Iterable[int], each: Callable[..., Iterable[Any]] = map) -> dict[str, Any]:
    totals, disagreements = Counter[str](), []
    for seed, (expected, schedules), (found, worlds) in each(_both, seeds):
        totals.update(programs=1, outcomes=len(expected), schedules=schedules, worlds=worlds)
        totals.update(racy_programs=len(expected) > 1, deadlocking_programs=DEADLOCK in expected)
        if found != expected:
            missed, invented = sorted(expected - found), sorted(found - expected)
            disagreements.append({"seed": seed, "missed": missed, "invented": invented})
    return {**totals, "disagreements": disagreements}


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else PROGRAMS)
        record("switches", compare(seeds, pool.imap))
