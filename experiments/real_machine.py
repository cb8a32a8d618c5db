"""Each outcome of a generated program on the real machine must be among the worlds explored.

It needs Linux. `python -m experiments.real_machine [PROGRAMS]`
"""

import asyncio
import itertools
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import worldline as wl
from experiments import real_programs as programs
from experiments.common import record, search
from experiments.real_programs import Script
from worldline.hosts import children

PROGRAMS, BRANCHES = 2_000, 3_000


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


class Kind(NamedTuple):
    script: Callable[[Random], Script]
    real: Callable[[Script, Random], Any]
    main: Callable[[Script], Any]
    faults: Callable[[], list[Any]]
    budget: int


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
}


def faults_needed(kind: Kind, script: Script, real: Any) -> int | None:
    """How many faults the first world with this outcome has, or None if no world has it."""
    wanted = repr(real)

    @wl.invariant("another outcome")
    def differs(trace: wl.Trace) -> bool:
        return repr(trace.state("p").result) != wanted

    @wl.scenario
    def program(world: wl.World) -> None:
        world.process("p", kind.main, script)
        world.allow(*kind.faults(), budget=kind.budget)
        world.check(differs)
        world.stop(at=2_000)

    failures = search(program, strategy="exhaustive", branches=BRANCHES).failures
    found = [failure for failure in failures if failure.invariant == "another outcome"]
    return len(found[0].schedule) if found else None


def check(seed: int) -> tuple[str, int | None, Script, Any]:
    random, name = Random(seed), list(KINDS)[seed % len(KINDS)]
    script = KINDS[name].script(random)
    real = KINDS[name].real(script, random)
    return name, faults_needed(KINDS[name], script, real), script, real


def main(count: int) -> None:
    tally: dict[str, Counter[str]] = {name: Counter() for name in KINDS}
    missed = []
    for seed in range(count):
        name, faults, script, real = check(seed)
        tally[name]["missed" if faults is None else f"{faults} faults"] += 1
        if faults is None:
            missed.append({"seed": seed, "script": repr(script), "real": repr(real)})
            print(missed[-1], file=sys.stderr)
    outcomes = {name: dict(sorted(counts.items())) for name, counts in tally.items()}
    record("real_machine", {"programs": count, "outcomes": outcomes, "missed": missed})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else PROGRAMS)
