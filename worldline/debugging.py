"""Replaying one world in the foreground, under a debugger."""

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
from worldline.kernel.host import Host
from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.model.errors import Abandon, InputError
from worldline.model.events import STEPS, Fields
from worldline.model.interventions import Schedule
from worldline.model.sources import is_user_file
from worldline.model.verdicts import FAIL
from worldline.report.explain.explanation import explanation_of
from worldline.run.loader import load
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.run.schedules import read_schedule
from worldline.run.steps import Steps
from worldline.search.results import Replay, failure_of, replay_of


class _Quit(Abandon):
    """The user left the debugger. A role's `except Exception` misses it."""


@contextmanager
def _on_the_real_machine() -> Iterator[None]:
    """The debugger gets the real terminal, clock and locks, and the world stands still."""
    state = ambient.state
    saved = state.running, state.source, state.thread
    state.running, state.source, state.thread = False, None, None
    try:
        yield
    finally:
        state.running, state.source, state.thread = saved


class _Debugger(pdb.Pdb):
    """It stops only in the user's own code."""

    def stop_here(self, frame: FrameType) -> bool:
        return is_user_file(frame.f_code.co_filename) and super().stop_here(frame)

    def trace_dispatch(self, frame: FrameType, event: str, argument: Any) -> Any:
        with _on_the_real_machine():
            try:
                return super().trace_dispatch(frame, event, argument)
            except BdbQuit:
                raise _Quit from None

    def user_call(self, frame: FrameType, argument: Any) -> None:
        """It stops at the function's first line instead."""

    def stop_at_next_line(self, frame: FrameType) -> None:
        with _on_the_real_machine():
            self.set_trace(frame)


def _position(runner: Runner, schedule: Schedule, at: str) -> int | None:
    """Of the step to stop in. None to stop in the invariant, if no step stands out."""
    run = runner.replay(schedule)
    if at == "failure":
        if not run.names(FAIL):
            raise InputError("this world does not fail. Give a failing schedule, or an event's id.")
        focus = explanation_of(failure_of(run, run.names(FAIL)[0]))["focus"]
        return _reachable(run, focus["id"]) if focus and _is_here(run, focus["role"]) else None
    if not at.isdecimal() or int(at) >= len(run.log):
        raise InputError(
            f"--at takes `failure`, or an event's id from 0 to {len(run.log) - 1}, not {at!r}. "
            "The ids are in the report and in trace.jsonl."
        )
    return _reachable(run, int(at))


def _is_here(run: Run, role: str) -> bool:
    return not isinstance(run.plan.roles[role], Command | Server)


def _reachable(run: Run, event: int) -> int:
    """The step that the event is part of, or else the next one."""
    steps = Steps(run)
    later = (step for step in steps.all if step.position >= steps.of[event].position)
    step = next((step for step in later if step.record.kind in STEPS), None)
    if step is None:
        raise InputError(f"no code runs at event {event} or after it. Choose an earlier one.")
    if not _is_here(run, step.record.role):
        raise InputError(
            f"event {event} is in {step.record.role}, which runs in a process of its own, out of "
            "the debugger's reach. Choose an event of a role or a `world.process`."
        )
    return step.position


def debug_world(spec: str, path: str | None, case: str | None, at: str | None) -> Replay | None:
    """None if the user quit."""
    schedule = () if path is None else read_schedule(path)
    runner, debugger = Runner(load(spec), case), _Debugger(readrc=False)
    users_hook, is_live = sys.breakpointhook, False

    def hook(*arguments: Any, **keywords: Any) -> None:
        """The world also runs out of sight, to find the event and to check it."""
        if is_live:
            if users_hook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
                return debugger.stop_at_next_line(sys._getframe(1))
            users_hook(*arguments, **keywords)

    def drive(kernel: Kernel) -> None:
        nonlocal is_live

        def call(host: Host, given: Fields) -> None:
            if kernel.cause == position:
                debugger.stop_at_next_line(sys._getframe())
            host.handle(kernel, given)

        is_live, kernel.caller = True, call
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
