"""Finds a process's deadlocks, swallowed assertions and unretrieved exceptions."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread
import os
from collections.abc import Iterable, Iterator
from traceback import walk_tb
from typing import Any

from worldline.kernel.host import Finding, as_raised
from worldline.machine.futures import was_asked_for
from worldline.machine.locks import Hold
from worldline.machine.loop import IDLE, Task, TickLoop
from worldline.machine.threads import Thread
from worldline.model.errors import is_finding, place
from worldline.model.findings import ASSERTION
from worldline.model.outcomes import is_outcome
from worldline.model.sources import is_own_file, is_user_file

# A task or a pool's worker catches an error to give it to whoever waits for the result.
_HAND_ERRORS_ON = (os.path.dirname(asyncio.__file__) + os.sep, concurrent.futures.thread.__file__)


def gravest(errors: Iterable[BaseException]) -> BaseException:
    """The first error, inside groups too. A skip must not hide a failure, so it comes last."""
    leaves = (gravest(e.exceptions) if isinstance(e, BaseExceptionGroup) else e for e in errors)
    return min(leaves, key=is_outcome)


def as_finding(role: str, error: BaseException, name: str | None = None) -> BaseException:
    error = gravest([error])
    name = ASSERTION if isinstance(error, AssertionError) else name
    if name is None or not is_finding(error):
        return error
    finding = Finding(*as_raised(role, error, name))
    finding.__cause__ = error
    return finding


def _files(error: BaseException) -> list[str]:
    """The files in an error's traceback, from catcher to raiser, leaving out pytest's own."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return [f.f_code.co_filename for f in frames if not _is_in_pytest(f)]


def _is_in_pytest(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("_pytest.")


def was_swallowed(error: BaseException) -> bool:
    """Whether the user's code raised it, and a library or a server then caught it."""
    if not (paths := _files(error)):
        return False
    catcher, raiser = paths[0], paths[-1]
    hands_it_on = catcher.startswith(_HAND_ERRORS_ON)
    return is_user_file(raiser) and not is_user_file(catcher) and not hands_it_on


def is_left_in_a_pool(error: BaseException) -> bool:
    """Whether the user's code raised it in a pool's worker, and no `result()` raised it again."""
    paths = _files(error)
    return paths[:1] == [concurrent.futures.thread.__file__] and is_user_file(paths[-1])


def left_in_pools(errors: list[BaseException], loops: list[TickLoop]) -> list[BaseException]:
    """Those of the errors of a pool's workers that nothing has raised again or asked for."""
    failed = (future for loop in loops for future in loop.failed_futures)
    asked = {id(future._exception) for future in failed if not future._log_traceback}
    left = filter(is_left_in_a_pool, errors)
    return [error for error in left if id(error) not in asked and not was_asked_for(error)]


def unretrieved(tasks: list[Task]) -> BaseException | None:
    errors = [
        e for t in tasks if t.done() and t._log_traceback and (e := t.exception()) is not None
    ]
    return gravest(errors) if errors else None


def _user_line(frames: Iterator[Any]) -> str:
    """The innermost line of the user's code in `frames`, which come innermost first."""
    frame = next((f for f in frames if is_user_file(f.f_code.co_filename)), None)
    return (
        f"{place(frame.f_code.co_filename, frame.f_lineno)} in {frame.f_code.co_name}"
        if frame
        else ""
    )


def _thread_frames(thread: Thread) -> Iterator[Any]:
    frame = thread.greenlet.gr_frame
    while frame is not None:
        yield frame
        frame = frame.f_back


def task_frames(task: Task) -> list[Any]:
    frames = []
    coroutine: Any = task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames[::-1]


def _holder(thread: Thread) -> Thread | None:
    """The holder of the lock that a thread waits for with no timeout. None for a condition."""
    hold = thread.waits_for
    if type(hold) is not Hold or thread.deadline is not None:
        return None
    codes = (frame.f_code for frame in _thread_frames(thread))
    asker = next((code.co_qualname for code in codes if not is_own_file(code.co_filename)), "")
    return None if hold.owner is thread and asker == "Condition.wait" else hold.owner


def _is_in_a_cycle(thread: Thread, limit: int) -> bool:
    other: Thread | None = thread
    for _ in range(limit):
        other = other and _holder(other)
        if other is thread:
            return True
    return False


def _describe(thread: Thread) -> str:
    what = thread.waits_for
    if (holder := _holder(thread)) is not None:
        took = f", which took it at {what.line}" if what.line else ""
        what = f"a lock held by {holder.name}{took}"
    elif type(what) is Thread:
        what = f"{what.name} to end"
    elif type(what) is not str:
        what = "an event or a condition" if type(what) is Hold else "a queue"
    at = f" at {line}" if (line := _user_line(_thread_frames(thread))) else ""
    return f"{thread.name} waits{at} for {what}"


def stuck(
    threads: list[Thread], tasks: list[Task], is_quiet: bool, waits_for_work: bool
) -> list[str]:
    """A line for each thread and task that is part of a deadlock, or none if there is none.

    A server may wait for work for ever, but not for a lock that nobody will release.
    """
    if cycle := [t for t in threads if _holder(t) is not t and _is_in_a_cycle(t, len(threads))]:
        return [*map(_describe, cycle)]
    if not is_quiet:
        return []
    waits = [(task, task_frames(task)) for task in tasks if not task.done()]
    blocked = [thread for thread in threads if thread.waits_for != IDLE]
    if waits_for_work:
        waits = [
            (t, frames) for t, frames in waits if frames and frames[0].f_code.co_name == "acquire"
        ]
        blocked = [thread for thread in blocked if _holder(thread) is not None]
    lines = [f"{t.get_name()} waits at {line}" for t, fs in waits if (line := _user_line(iter(fs)))]
    lines += map(_describe, blocked)
    return ["a task waits"] if waits and not lines else lines
