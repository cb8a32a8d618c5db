"""Replays worlds in fresh interpreters, each under its own hash seed.

They may start while a search runs, and are told the rest of their worlds when it ends. All but the
first borrow the replies of the caller's commands and servers, to which a hash seed makes no
difference. One that needs another reply starts its own.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from worldline.hosts.children import ProcessDied
from worldline.machine import ambient
from worldline.model import scratch
from worldline.model.interventions import Schedule
from worldline.run.folders import put_back
from worldline.run.host_choice import HostChoice
from worldline.run.launchers import Launchers
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import portable

World = tuple[Runner, Schedule]

# Most of a fresh process's life is importing, so it does not collect garbage until that is done.
_CODE = """
gc.disable()
from worldline.search.fresh_processes import serve
gc.freeze()
gc.enable()
serve()
"""


class NoAnswer(Exception):
    """Its argument is the last line that the process printed."""


class _Loan(NamedTuple):
    """What a fresh process borrows from the runner of one case."""

    launchers: Launchers
    libraries: list[str]  # Those that its worlds import.

    @classmethod
    def of(cls, runner: Runner) -> _Loan:
        return cls(runner.launchers, [*runner.fork_server.libraries])

    def give_to(self, runner: Runner) -> None:
        runner.launchers = self.launchers
        runner.fork_server.expect(self.libraries)


class _Request(NamedTuple):
    scenario: bytes
    folders: dict[str, str | None]
    loans: dict[str, _Loan]  # By case.
    settled: dict[str, tuple[HostChoice, dict[str, Any]]]  # Each case's hosts and references.
    describe: Callable[[Run], Any]


class FreshProcesses:
    def __init__(
        self,
        scenario: bytes,
        first: Sequence[World],
        seeds: Sequence[int],
        describe: Callable[[Run], Any],
    ) -> None:
        """`first` are the first worlds to replay. `describe` makes the answer for a world."""
        self._cleanup, self._seeds = ExitStack(), seeds
        temporary = tempfile.TemporaryDirectory(dir=scratch.root())
        self._folder = Path(self._cleanup.enter_context(temporary))
        loans = {runner.case: _Loan.of(runner) for runner, _ in first if runner.folders.are_unused}
        settled = {runner.case: (runner.host_choice, runner.references) for runner, _ in first}
        self._request = _Request(scenario, first[0][0].scenario.folders, loans, settled, describe)
        self._write("first", first)
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    def _write(self, name: str, worlds: Sequence[World]) -> None:
        asked = [(runner.case, schedule) for runner, schedule in worlds]
        (self._folder / name).write_bytes(pickle.dumps(asked))

    def start(self) -> None:
        """If the scenario has folders they must take turns, so none starts yet."""
        for seed in () if self._request.folders else self._seeds:
            self._child(seed)

    def _child(self, seed: int) -> subprocess.Popen[bytes]:
        if seed not in self._children:
            request = self._request
            if seed == self._seeds[0]:
                request = request._replace(loans={})
            (self._folder / f"{seed}.request").write_bytes(pickle.dumps(request))
            lent = [each for loan in request.loans.values() for each in loan.launchers.values()]
            code = f"import gc, sys; sys.path.append({str(Path(__file__).parents[2])!r}){_CODE}"
            with open(self._folder / f"{seed}.err", "wb") as errors:
                self._children[seed] = child = subprocess.Popen(
                    [sys.executable, "-P", "-c", code, self._folder, str(seed)],
                    env=os.environ | {"PYTHONHASHSEED": str(seed)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    bufsize=0,
                    pass_fds=[launcher.control.fileno() for launcher in lent],
                )
            self._cleanup.enter_context(child)
            self._cleanup.callback(child.kill)
        return self._children[seed]

    def answers(self, rest: Sequence[World]) -> list[list[Any]]:
        """For each seed, the answer for each of the first worlds and of these."""
        self._write("rest", rest)
        for seed in self._seeds:
            child = self._child(seed)
            with suppress(BrokenPipeError):
                assert child.stdin is not None
                child.stdin.write(b".")
            if self._request.folders:
                child.wait()
        for seed, child in self._children.items():
            if child.wait() or not (self._folder / str(seed)).exists():
                said = (self._folder / f"{seed}.err").read_text(errors="replace").strip()
                raise NoAnswer(said.splitlines()[-1] if said else "no message")
        return [pickle.loads((self._folder / str(seed)).read_bytes()) for seed in self._seeds]

    def close(self) -> None:
        self._cleanup.close()


def serve() -> None:
    """Answer one request, in a fresh process."""
    folder, seed = Path(sys.argv[1]), sys.argv[2]
    caller = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    request: _Request = pickle.loads((folder / f"{seed}.request").read_bytes())
    data, folders, loans, settled, describe = request
    scratch.nest_in(os.fspath(folder))
    scenario = portable.receive(data)
    scenario.folders |= folders
    runners: dict[str, Runner] = {}

    def replay_one(case: str, schedule: Schedule) -> Run:
        if case not in runners:
            runner = Runner(scenario, case)
            runner.host_choice, runner.references = settled.get(case, (runner.host_choice, {}))
            if case in loans:
                loans[case].give_to(runner)
            elif own := [each for name, each in runners.items() if name not in loans]:
                runner.share_programs(own[0])
            runners[case] = runner
        try:
            return runners[case].replay(schedule)
        except ProcessDied:
            if loans.pop(case, None) is None:
                raise
        del runners[case]
        return replay_one(case, schedule)

    def replay(name: str) -> list[Any]:
        with ambient.patched():
            worlds = pickle.loads((folder / name).read_bytes())
            return [describe(replay_one(*world)) for world in worlds]

    answer = replay("first")
    if os.read(caller, 1):
        answer += replay("rest")
        put_back(scenario)
        (folder / seed).write_bytes(pickle.dumps(answer))
    atexit._run_exitfuncs()
    os._exit(0)  # Tearing the interpreter down would take a tenth of its time.
