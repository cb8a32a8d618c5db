"""`worldline debug`: replay one world in the foreground, under a debugger."""

from __future__ import annotations

import os
import pdb
import sys
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from worldline.api.commands import Command
from worldline.api.servers import Server
from worldline.causality.steps import Steps
from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.model.effects import Emit
from worldline.model.errors import Abandon, InputError
from worldline.model.events import STEPS
from worldline.model.inputs import Input
from worldline.model.interventions import Schedule
from worldline.model.sources import is_user_file
from worldline.model.verdicts import FAIL
from worldline.report.explain.explanation import explanation_of
from worldline.run.loader import load
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.run.schedules import read_schedule
from worldline.search.results import Replay, failure_of, replay_of


class _Quit(Abandon):
    """Raised when the user quits the debugger. A role's `except Exception` does not catch it."""


@contextmanager
def _on_the_real_machine() -> Iterator[None]:
    """Give the debugger the real terminal, clock and locks, while the world stands still."""
    state = ambient.state
    saved = state.running, state.source, state.thread
    state.running, state.source, state.thread = False, None, None
    try:
        yield
    finally:
        state.running, state.source, state.thread = saved


class _Debugger(pdb.Pdb):
    """A pdb that stops only in the user's own code."""

    def stop_here(self, frame: FrameType) -> bool:
        return is_user_file(frame.f_code.co_filename) and super().stop_here(frame)

    def trace_dispatch(self, frame: FrameType, event: str, argument: Any) -> Any:
        with _on_the_real_machine():
            try:
                return super().trace_dispatch(frame, event, argument)
            except BdbQuit:
                raise _Quit from None

    def user_call(self, frame: FrameType, argument: Any) -> None:
        """Do not stop at a call. The debugger stops at the function's first line instead."""

    def set_stepinstr(self) -> None:
        """From 3.13, `set_trace` stops at the next instruction, which may be in Worldline."""
        self.set_step()

    def stop_at_next_line(self, frame: FrameType) -> None:
        with _on_the_real_machine():
            self.set_trace(frame)


def _position(runner: Runner, schedule: Schedule, at: str) -> int | None:
    """Return the position of the step to stop in, or None to stop in the invariant."""
    run = runner.replay(schedule)
    if at == "failure":
        if not run.names(FAIL):
            raise InputError("this world does not fail. Give a failing schedule, or an event's id.")
        focus = explanation_of(failure_of(run, run.names(FAIL)[0]))["focus"]
        return (
            _reachable(run, focus["id"])
            if focus and _runs_in_this_process(run, focus["role"])
            else None
        )
    if not at.isdecimal() or int(at) >= len(run.log):
        raise InputError(
            f"--at takes `failure`, or an event's id from 0 to {len(run.log) - 1}, not {at!r}. "
            "The ids are in the report and in trace.jsonl."
        )
    return _reachable(run, int(at))


def _runs_in_this_process(run: Run, role: str) -> bool:
    return not isinstance(run.plan.roles[role], Command | Server)


def _reachable(run: Run, event: int) -> int:
    """Return the position of the step that holds an event, or of the next that runs code."""
    steps = Steps(run.log, run.plan)
    later = (step for step in steps.all if step.position >= steps.of[event].position)
    step = next((step for step in later if step.record.kind in STEPS), None)
    if step is None:
        raise InputError(f"no code runs at event {event} or after it. Choose an earlier one.")
    if not _runs_in_this_process(run, step.record.role):
        raise InputError(
            f"event {event} is in {step.record.role}, which runs in a process of its own, out of "
            "the debugger's reach. Choose an event of a role or a `world.process`."
        )
    return step.position


def debug_world(spec: str, path: str | None, case: str | None, at: str | None) -> Replay | None:
    """Replay a schedule under the debugger. Return None if the user quit."""
    schedule = () if path is None else read_schedule(path)
    runner, debugger = Runner(load(spec), case), _Debugger(readrc=False)
    users_hook, is_live = sys.breakpointhook, False

    def hook(*arguments: Any, **keywords: Any) -> None:
        """Ignore `breakpoint()` in the hidden runs that find the event and check the world."""
        if is_live:
            if users_hook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
                return debugger.stop_at_next_line(sys._getframe(1))
            users_hook(*arguments, **keywords)

    def drive(kernel: Kernel) -> None:
        nonlocal is_live

        def call(role: str, given: Input, emit: Emit) -> None:
            if kernel.state.history.cause == position:
                debugger.stop_at_next_line(sys._getframe())
            kernel.hosts[role].handle(given, emit)

        is_live, kernel.injector.caller = True, call
        kernel.run()
        if at is not None and position is None:
            debugger.stop_at_next_line(sys._getframe())

    sys.breakpointhook = hook
    try:
        with ambient.patched():
            position = None if at is None else _position(runner, schedule, at)
            run = runner.replay_in_place(schedule, lambda: drive)
    except _Quit:
        return None
    finally:
        sys.settrace(None)
        sys.breakpointhook = users_hook
    return replay_of(run)
