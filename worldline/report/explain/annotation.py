"""Replay a world to learn what its log lacks: source lines, values written, and state read."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from worldline.hosts.handlers import Handlers
from worldline.kernel.host import LINE, Host
from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.memory import bytecode
from worldline.model.effects import Emit
from worldline.model.errors import place
from worldline.model.inputs import Input
from worldline.model.interventions import Intervention, Schedule
from worldline.model.sources import is_user_file
from worldline.model.targets import PointTarget, Site
from worldline.model.values import token
from worldline.report.explain.phrases import value_text
from worldline.run.runner import Runner

MAX_TRACED_LINES = 20_000

State = dict[str, str]  # Each attribute, and each key of the disk, with its value as text.


@dataclass
class Notes:
    """What the replay found, by position in the log."""

    lines: dict[int, str] = field(default_factory=dict)
    written: dict[int, str] = field(default_factory=dict)
    read: dict[int, State] = field(default_factory=dict)


class _WatchedDisk(dict[Any, bytes]):
    """A role's disk that notes which keys are looked up."""

    def __init__(self, stored: dict[Any, bytes]) -> None:
        super().__init__(stored)
        self.asked: set[str] = set()

    def __contains__(self, key: object) -> bool:
        self.asked.add(_on_disk(key))
        return super().__contains__(key)

    def __getitem__(self, key: Any) -> bytes:
        self.asked.add(_on_disk(key))
        return super().__getitem__(key)


def _on_disk(key: object) -> str:
    return f"disk[{value_text(key)}]"


def _state(host: Host) -> State:
    if type(host) is not Handlers:
        return {}
    slots = (name for cls in type(host.role).__mro__ for name in getattr(cls, "__slots__", ()))
    names = [*getattr(host.role, "__dict__", ()), *slots]
    state = {name: value_text(getattr(host.role, name, None)) for name in names}
    stored = host.port.stored.items()
    return state | {_on_disk(key): value_text(pickle.loads(data)) for key, data in stored}


class _Annotator:
    def __init__(self, wanted: Collection[int]) -> None:
        self.wanted, self.notes = wanted, Notes()

    def drive(self, kernel: Kernel) -> None:
        self.kernel, kernel.injector.caller = kernel, self._call
        if kernel.state.constants.plan.has_processes:
            kernel.injector.points |= {LINE}
            kernel.injector.chooser = self._note_line

    def _note_line(self, site: Site, intervention: Intervention | None) -> Intervention | None:
        if type(site.target) is PointTarget and site.target.kind == LINE:
            self.notes.lines[len(self.kernel.log)] = site.target.name
        return intervention

    def _call(self, role: str, given: Input, emit: Emit) -> None:
        kernel, notes, position = self.kernel, self.notes, self.kernel.state.history.cause
        host = kernel.hosts[role]
        if position not in self.wanted or type(host) is not Handlers:
            return host.handle(given, emit)
        before, loaded = _state(host), set[str]()
        disk = host.port.stored = _WatchedDisk(host.port.stored)
        left = MAX_TRACED_LINES

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal left
            code, left = frame.f_code, left - 1
            if left < 0 or not is_user_file(code.co_filename):
                return None
            if event == "line":  # The last line to start before an output is the one that made it.
                notes.lines[len(kernel.log)] = place(code.co_filename, frame.f_lineno)
                notes.lines.setdefault(position, notes.lines[len(kernel.log)])
                loaded.update(bytecode.attributes_loaded(code, frame.f_lineno))
            return on_line

        previous = sys.gettrace()
        sys.settrace(on_line)
        try:
            host.handle(given, emit)
        finally:
            sys.settrace(previous)
            notes.lines.pop(len(kernel.log), None)
            host.port.stored = dict(disk.items())
            stored = {
                token(key): data for key, data in kernel.state.roles.stored.get(role, {}).items()
            }
            keys = {kernel.log[n].detail: n for n in self._writes(position)}
            for key, at in keys.items():
                value = stored.get(key)
                notes.written[at] = "nothing" if value is None else value_text(pickle.loads(value))
            read = {name: before[name] for name in before if name in loaded}
            notes.read[position] = read | {n: before.get(n, "nothing") for n in sorted(disk.asked)}

    def _writes(self, position: int) -> list[int]:
        log = self.kernel.log
        return [n for n in range(position, len(log)) if log[n].kind == "disk"]


def _notes(schedule: Schedule, wanted: Collection[int], runner: Runner) -> Notes:
    annotator = _Annotator(wanted)
    runner.run(schedule, None, lambda: annotator.drive)
    return annotator.notes


def annotate(runner: Runner, schedule: Schedule, wanted: Collection[int]) -> Notes:
    """Replay a schedule, tracing the steps that start at the positions in `wanted`."""
    with ambient.patched():
        return runner.isolated(schedule, partial(_notes, schedule, wanted))


def _state_at(role: str, tick: int, runner: Runner) -> State:
    found: State = {}

    def drive(kernel: Kernel) -> None:
        kernel.run(tick - 1)
        found.update(_state(kernel.hosts[role]))

    runner.run((), None, lambda: drive)
    return found


def baseline_state(runner: Runner, role: str, tick: int) -> State:
    """Return a plain role's state in the baseline, at the start of a tick."""
    with ambient.patched():
        return runner.isolated((), partial(_state_at, role, tick))
