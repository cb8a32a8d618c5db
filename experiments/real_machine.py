"""Each outcome of a generated program on the real machine must be among the worlds explored.

It needs Linux. `python -m experiments.real_machine [PROGRAMS [KIND ...]]`
"""

import asyncio
import ctypes
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import struct
import sys
import tempfile
import threading
import time
from ast import literal_eval
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import worldline as wl
from experiments import real_processes as processes
from experiments import real_programs as programs
from experiments.common import record, search
from experiments.real_processes import Say
from experiments.real_programs import Script
from worldline.hosts import children

PROGRAMS, BRANCHES = 5_000, 3_000
BATCH, WORKERS = 40, 4  # Real programs sleep for much of their time.


def killed(script: Script, random: Random) -> list[Any]:
    calls, last = itertools.count(), random.randrange(len(script) + 2)

    def after_each() -> None:
        if next(calls) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    with tempfile.TemporaryDirectory() as folder:
        os.waitpid(children.start(lambda: programs.run_files(script, Path(folder), after_each)), 0)
        return programs.listing(Path(folder))


def files_in_a_world(script: Script) -> list[Any]:
    if not wl.context().now:
        programs.run_files(script, wl.folder())
        time.sleep(0.001)
    return programs.listing(wl.folder())


def in_a_child(work: Callable[[Path, Say], object]) -> list[Any]:
    """What it said before it ended, in whatever way, and the files that it left."""
    reader, writer = os.pipe()

    def say(line: str) -> None:
        os.write(writer, f"{line}\n".encode())

    def run() -> None:
        os.umask(0o022)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        work(Path(folder), say)

    with tempfile.TemporaryDirectory() as folder, open(reader) as said:
        child = children.start(run)
        os.close(writer)
        lines = said.read().splitlines()
        os.waitpid(child, 0)
        return [lines, processes.files_left(Path(folder))]


def result_in_a_child(work: Callable[[Path], object]) -> Any:
    def run(folder: Path, say: Say) -> None:
        (own := folder / "own").mkdir()
        say(repr(work(own)))
        shutil.rmtree(own)

    return literal_eval(in_a_child(run)[0][0])


def with_real_threads(script: Script, random: Random) -> Any:
    """A thread that sleeps before some of its lines is switched as on a busy machine."""

    def trace(frame: Any, event: str, argument: Any) -> Any:
        if event == "line" and random.random() < 0.3:
            time.sleep(random.expovariate(1_000))
        return trace

    threading.settrace(trace)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return processes.run_threads(script, Path(folder))
    finally:
        threading.settrace(None)


def send_later(number: int, seconds: float) -> None:
    """Have Linux itself signal this process, whatever it is doing then: see timer_create(2)."""
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    event = struct.pack("qii48x", 0, number, 0)
    assert not libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
    delay = struct.pack("4q", 0, 0, *divmod(1 + int(seconds * 1e9), 10**9))
    assert not libc.timer_settime(timer, 0, delay, None)


def stopped(run: Callable[..., None], number: int) -> Callable[[Script, Random], Any]:
    """Time a whole run, and then signal another at a random instant within that time."""

    def timed(script: Script, folder: Path, say: Say) -> None:
        started: list[float] = []
        run(script, folder, say, ready=lambda: started.append(time.thread_time()))
        say(repr(time.thread_time() - started[0]))

    def real(script: Script, random: Random) -> Any:
        seconds = random.uniform(0, float(in_a_child(partial(timed, script))[0][-1]))
        return in_a_child(partial(run, script, ready=lambda: send_later(number, seconds)))

    return real


@dataclass(frozen=True)
class Said:
    line: str


def and_what_is_left(run: Callable[[Script, Path, Say], None]) -> Callable[[Script], Any]:
    """A process whose first life runs the program, and whose last gives its files."""

    def main(script: Script) -> Any:
        if not wl.context().now:
            run(script, wl.folder(), lambda line: wl.context().decide(Said(line)))
            time.sleep(0.002)
        return processes.files_left(wl.folder())

    return main


def said_and_left(trace: wl.Trace) -> Any:
    return [[event.body.line for event in trace.decisions(Said)], trace.state("p").result]


class Kind(NamedTuple):
    script: Callable[[Random], Script]
    real: Callable[[Script, Random], Any]
    main: Callable[[Script], Any]
    faults: Callable[[], list[Any]]
    budget: int
    outcome: Callable[[wl.Trace], Any] = lambda trace: trace.state("p").result
    runs: int = 1  # On the real machine. Each outcome that they show is looked for.
    stall: int = 0  # Ticks. A busy machine may stall the program for longer than its timeouts.


KINDS = {
    "sockets": Kind(
        programs.socket_script, lambda s, _: programs.run_sockets(s), programs.run_sockets, list, 0
    ),
    "streams": Kind(
        programs.stream_script,
        lambda script, _: asyncio.run(programs.run_streams(script)),
        programs.run_streams,
        lambda: [wl.Delay(up_to=3), wl.Split(), wl.Wake()],
        3,
        stall=50,
    ),
    "tasks": Kind(
        programs.task_script,
        lambda s, r: asyncio.run(programs.run_tasks(s, r.randrange(len(s)), r.randrange(6))),
        programs.run_tasks,
        lambda: [wl.Cancel()],
        1,
    ),
    "files": Kind(
        programs.file_script,
        killed,
        files_in_a_world,
        lambda: [wl.Crash(restart_after=1, how="kill", until=1)],
        1,
    ),
    "threads": Kind(
        processes.thread_script,
        with_real_threads,
        lambda script: processes.run_threads(script, wl.folder()),
        lambda: [wl.Preempt()],
        6,
        runs=8,
    ),
    "signals": Kind(
        processes.signal_script,
        lambda script, _: in_a_child(partial(processes.run_signals, script))[0],
        and_what_is_left(processes.run_signals),
        list,
        0,
        lambda trace: said_and_left(trace)[0],
    ),
    "kills": Kind(
        processes.work_script,
        stopped(processes.run_work, signal.SIGKILL),
        and_what_is_left(processes.run_work),
        lambda: [wl.Crash(restart_after=1, how="kill", until=1)],
        1,
        said_and_left,
        runs=2,
    ),
    "terminations": Kind(
        processes.graceful_script,
        stopped(processes.run_gracefully, signal.SIGTERM),
        and_what_is_left(processes.run_gracefully),
        lambda: [wl.Terminate(grace=5, restart_after=1, until=1)],
        1,
        said_and_left,
        runs=2,
    ),
    "metadata": Kind(
        processes.metadata_script,
        lambda script, _: result_in_a_child(partial(processes.run_metadata, script)),
        lambda script: processes.run_metadata(script, wl.folder()),
        list,
        0,
    ),
}


def faults_needed(kind: Kind, script: Script, real: Any) -> int | None:
    """How many faults the first world with this outcome has, or None if no world has it."""
    wanted = repr(real)

    @wl.invariant("another outcome")
    def differs(trace: wl.Trace) -> bool:
        return repr(kind.outcome(trace)) != wanted

    @wl.scenario
    def program(world: wl.World) -> None:
        world.process("p", kind.main, script)
        world.allow(*kind.faults(), budget=kind.budget)
        world.tolerate("process.exited")  # As when a signal ends it.
        world.check(differs)
        world.stop(at=2_000)

    failures = search(program, strategy="exhaustive", branches=BRANCHES).failures
    found = [failure for failure in failures if failure.invariant == "another outcome"]
    if not found and kind.stall:
        stalled = kind._replace(faults=lambda: [wl.Delay(up_to=kind.stall)], budget=1, stall=0)
        return faults_needed(stalled, script, real)
    return len(found[0].schedule) if found else None


def check(seed: int) -> tuple[str, int | None, Script, Any]:
    """A program's kind, the most faults that a real outcome needs, its script and that outcome."""
    random, name = Random(seed), list(KINDS)[seed % len(KINDS)]
    kind = KINDS[name]
    script = kind.script(random)
    outcomes = {repr(real := kind.real(script, random)): real for _ in range(kind.runs)}
    found = [(name, faults_needed(kind, script, real), script, real) for real in outcomes.values()]
    return max(found, key=lambda each: (each[1] is None, each[1] or 0))


def check_each(seeds: range) -> list[tuple[int, str, int | None, Script, Any]]:
    return [(seed, *check(seed)) for seed in seeds]


def main(count: int, kinds: list[str]) -> None:
    """Each batch is of one kind, in a new process, since a process that has grown forks slowly."""
    tally: dict[str, Counter[str]] = {name: Counter() for name in kinds}
    missed, seeds = [], [range(list(KINDS).index(name), count, len(KINDS)) for name in kinds]
    batches = [each[n : n + BATCH] for n in range(0, len(seeds[0]) + 1, BATCH) for each in seeds]
    check(list(KINDS).index("files"))  # This loads what every batch needs.
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        for batch in pool.imap(check_each, batches):
            for seed, name, faults, script, real in batch:
                tally[name]["missed" if faults is None else f"{faults} faults"] += 1
                if faults is None:
                    missed.append({"seed": seed, "script": repr(script), "real": repr(real)})
                    print(missed[-1], file=sys.stderr)
            print(sum(map(Counter.total, tally.values())), "programs", file=sys.stderr)
    outcomes = {name: dict(sorted(counts.items())) for name, counts in tally.items()}
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    figures = {
        "programs": sum(map(len, seeds)),
        "cpu_seconds": round(sum(usage.ru_utime + usage.ru_stime for usage in usages)),
    }
    record("real_machine", {**figures, "outcomes": outcomes, "missed": missed})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else PROGRAMS, sys.argv[2:] or list(KINDS))
