"""What can be wrong with a process, besides an exception that ends it."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread
import os
from collections.abc import Iterator
from traceback import walk_tb
from typing import Any

from worldline.kernel.host import Finding, as_raised
from worldline.machine.locks import Hold
from worldline.machine.loop import IDLE, Task
from worldline.machine.threads import Thread
from worldline.model.errors import is_finding, place
from worldline.model.sources import is_user_file

DEADLOCK, UNRETRIEVED = "process.deadlock", "task.exception_unretrieved"
ASSERTION, EXITED = "process.assertion", "process.exited"
# A task or a pool's worker catches an error to give it to whoever waits for the result.
_HAND_ERRORS_ON = (os.path.dirname(asyncio.__file__) + os.sep, concurrent.futures.thread.__file__)


def as_finding(role: str, error: BaseException, name: str | None = None) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    name = ASSERTION if isinstance(error, AssertionError) else name
    if name is None or not is_finding(error):
        return error
    finding = Finding(*as_raised(role, error, name))
    finding.__cause__ = error
    return finding


def was_swallowed(error: AssertionError) -> bool:
    """Whether the user's code raised it, and a library or a server then caught it."""
    link = error.__traceback__
    if link is None:
        return False
    catcher = link.tb_frame.f_code.co_filename
    while link.tb_next is not None:
        link = link.tb_next
    hands_it_on = catcher.startswith(_HAND_ERRORS_ON)
    raiser = link.tb_frame.f_code.co_filename
    return is_user_file(raiser) and not is_user_file(catcher) and not hands_it_on


def is_left_in_a_pool(error: AssertionError) -> bool:
    """Whether the user's code raised it in a pool's worker, and no `result()` raised it again."""
    paths = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
    return paths[:1] == [concurrent.futures.thread.__file__] and is_user_file(paths[-1])


def unretrieved(tasks: list[Task]) -> BaseException | None:
    return next((t.exception() for t in tasks if t.done() and t._log_traceback), None)


def _user_line(frames: Iterator[Any]) -> str:
    """`frames` come innermost first."""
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
    """Who holds the lock that it waits for with no timeout. A condition's own lock has none."""
    hold = thread.waits_for
    if type(hold) is not Hold or thread.deadline is not None:
        return None
    names = [frame.f_code.co_qualname for frame in _thread_frames(thread)][:5]
    return None if hold.owner is thread and "Condition.wait" in names else hold.owner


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
    line = _user_line(_thread_frames(thread))
    return f"{thread.name} waits{f' at {line}' * bool(line)} for {what}"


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
    return [*lines, *map(_describe, blocked)] or ["a task waits"] * bool(waits)
