"""A coroutine as a role. To the kernel it is one more object with handlers."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.kernel.context import Context
from worldline.kernel.host import Finding, Runaway, as_raised
from worldline.machine import ambient
from worldline.machine.files import Folder
from worldline.machine.loop import Task, Timer
from worldline.machine.network import NetworkLoop
from worldline.model.assumptions import GLOBAL_DRAW
from worldline.model.errors import InputError, is_user_file, place
from worldline.model.segments import Datagram, Segment

DEADLOCK, UNRETRIEVED, ASSERTION = (
    "process.deadlock",
    "task.exception_unretrieved",
    "process.assertion",
)
EPOCH_SECONDS = 1_700_000_000  # What time.time() reads at tick 0.
_WAKE = "loop"


@dataclass(frozen=True)
class Ended:
    """What `trace.state` shows of a process."""

    done: bool
    result: Any


class Process:
    def __init__(self, spec: ProcessSpec, roles: Sequence[str]) -> None:
        self.spec, self.roles = spec, roles
        self.ctx: Context
        self.loop: NetworkLoop = None  # type: ignore[assignment]
        self.mailbox: asyncio.Queue[tuple[Any, Any]] | None = None
        self.folder: Folder | None = None
        self.closed = False
        self.receiving = 0
        self.failures: list[BaseException] = []  # Unsupported calls, even if they were caught.
        self._random: Random | None = None
        self._main: Task | None = None
        self._exiting = False
        self._alarm: int | None = None
        self._put_off: list[tuple[int, Callable[..., None], tuple[Any, ...]]] = []
        self._names: dict[Task, str | None] = {}
        self._counts: Counter[str] = Counter()

    # The machine, as this process sees it

    def nanoseconds(self, clock: str) -> int:
        epoch = EPOCH_SECONDS * 10**9 if clock == "time" else 0
        return epoch + round(self.loop.time() * 1e9)

    def generator(self) -> Random:
        self.ctx._port.note(GLOBAL_DRAW)
        if self._random is None:  # Seeded anew at each start, or a restart would repeat its UUIDs.
            self._random = Random(f"{self.loop.name} {self.loop.epoch}")
        return self._random

    def send(self, to: str, body: Any) -> None:
        if not self.closed:
            self.ctx.send(to, body)

    # Handlers

    def on_start(self, ctx: Context, restarted: bool = False) -> None:
        self.ctx = ctx
        self.loop = NetworkLoop(ctx.name, self.roles, self.send, ctx.now if restarted else 0)
        if ctx._port.wants_points("cancel"):
            self.loop.after_task_step = self._offer_cancel
        self._turn(self._launch)

    def on_restart(self, ctx: Context) -> None:
        self.on_start(ctx, restarted=True)

    def _launch(self) -> None:
        coroutine = self.spec.main(*self.spec.args)
        if not asyncio.iscoroutine(coroutine):
            raise InputError(
                f"process {self.loop.name!r} needs an async function. Declare it with async def."
            )
        self._main = self.loop.create_task(coroutine, name="main")
        self._main.add_done_callback(self._exit)

    def on_message(self, ctx: Context, body: Any) -> None:
        fault, sender = ctx._port.marking, ctx.sender
        if isinstance(body, Segment):
            read: Callable[..., None] = self.loop.on_segment
        else:
            read = self.loop.on_datagram if isinstance(body, Datagram) else self._post
        if fault is None and not self._put_off:
            return self._turn(read, sender, body)
        kind, amount = fault or (None, 0)
        # What follows a segment that was put off must wait behind it.
        stage = max(
            [amount if kind == "wake" else 0] + [s for s, _, a in self._put_off if a[0] == sender]
        )
        if kind == "reset":
            reads: list[tuple[Any, ...]] = [(sender, body, True)]
        elif kind == "split" and amount < len(body.payload):
            reads = [
                (sender, replace(body, payload=p))
                for p in (body.payload[:amount], body.payload[amount:])
            ]
        else:
            reads = [(sender, body)]
        for arguments in reads:
            if stage:
                self._put_off.append((stage, read, arguments))
                self._set_alarm(ctx.now)
            else:
                self._turn(read, *arguments)

    def _post(self, sender: Any, body: Any) -> None:
        self.inbox().put_nowait((sender, body))

    def inbox(self) -> asyncio.Queue[tuple[Any, Any]]:
        if self.mailbox is None:
            self.mailbox = asyncio.Queue()
        return self.mailbox

    def on_timer(self, ctx: Context, name: str) -> None:
        self._alarm = None
        put_off, self._put_off = self._put_off, []
        self.loop.set_tick(ctx.now)
        # One pass of the real loop: first what the selector reported, then the timers now due.
        for stage, read, arguments in put_off:
            if stage == 1:
                self.loop.call_soon(read, *arguments)
        first, last = self._order(self.loop.due_timers())
        self._turn(self.loop._ready.extend, first)
        if last:
            self._turn(self.loop._ready.extend, last)
        for stage, read, arguments in put_off:
            if stage != 1:
                self._turn(read, *arguments)

    def _order(self, due: list[Timer]) -> tuple[list[Any], list[Any]]:
        """Deadlines in one tick can fall either way, unless one was set first and is shorter."""
        host = self.ctx._port
        first: list[Any] = []
        last: list[Any] = []
        for position, (_, when, serial, set_at, handle) in enumerate(due):
            others = due[position + 1 :] if host.wants_points("wake") else []
            can_swap = others and not any(
                serial < o[2] and when - set_at / 1000 <= o[1] - o[3] / 1000 + 1e-9 for o in others
            )
            (last if can_swap and host.point("wake", "timer") else first).append(handle)
        return first, last

    def _turn(self, action: Callable[..., Any], *arguments: Any) -> None:
        """Do one thing as this process, and run its loop until it is idle."""
        loop, state = self.loop, ambient.state
        loop.set_tick(self.ctx.now)
        outer, source, hooks = asyncio._get_running_loop(), state.source, sys.get_asyncgen_hooks()
        asyncio._set_running_loop(loop)
        state.source = self
        sys.set_asyncgen_hooks(*loop.hooks)
        try:
            action(*arguments)
            loop.drain()
        finally:
            sys.set_asyncgen_hooks(*hooks)
            state.source = source
            asyncio._set_running_loop(outer)
        if self.closed:
            return
        if self.failures or loop.errors:
            raise self._finding((self.failures or loop.errors)[0])
        if loop.rested:
            self._set_alarm(loop.tick + 1)
        elif loop.timers or self._alarm is not None:
            self._set_alarm(loop.tick if self._put_off else loop.next_timer())

    def _set_alarm(self, tick: int | None) -> None:
        if tick != self._alarm:
            self._alarm = tick
            if tick is None:
                self.ctx.cancel_timer(_WAKE)
            else:
                self.ctx.set_timer(_WAKE, max(0, tick - self.ctx.now))

    def _offer_cancel(self, task: Task) -> None:
        if task not in self._names:
            self._names[task] = self._name(task)
        name = self._names[task]
        if name and not (task.done() or task.cancelling() or self._exiting or self.closed):
            if self.ctx._port.point("cancel", name):
                task.cancel()

    def _name(self, task: Task) -> str | None:
        """Only a task that the user named or wrote: nobody cancels a library's inner ones."""
        code = getattr(task.get_coro(), "cr_code", None)
        name = task.get_name()
        if name.startswith("Task-"):
            if code is None or not is_user_file(code.co_filename):
                return None
            name = code.co_name
        self._counts[name] += 1
        return None if task is self._main else f"{name}#{self._counts[name]}"

    # Ending

    def _exit(self, main: asyncio.Future[Any]) -> None:
        """As `asyncio.run` ends: cancel what is left; then the system closes the sockets."""
        if self.closed:
            return
        self._exiting = True
        if not main.cancelled() and (error := main.exception()) is not None:
            if not (isinstance(error, SystemExit) and not error.code):
                self.loop.errors.append(error)
        left = [task for task in self.loop.tasks if not task.done()]
        for task in left:
            task.cancel()
        self.loop.create_task(self._close_sockets(left), name="exit")

    async def _close_sockets(self, tasks: list[Task]) -> None:
        if tasks:
            await asyncio.wait(tasks)
        loop = self.loop
        sockets: list[Any] = [
            *loop.servers.values(),
            *loop.endpoints.values(),
            *loop.streams.values(),
        ]
        for closable in sockets:
            closable.close()
        loop.timers.clear()

    def _finding(self, error: BaseException, name: str | None = None) -> BaseException:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, InputError | Runaway):
            return error
        name = ASSERTION if isinstance(error, AssertionError) else name
        if name is None:
            return error
        return Finding(*as_raised(self.loop.name, error, name))

    def on_finish(self, quiet: bool) -> None:
        if self._main is None:
            return
        tasks = self.loop.tasks
        for task in tasks:
            if task.done() and task._log_traceback and (error := task.exception()):
                raise self._finding(error, UNRETRIEVED)
        if not quiet or self.spec.daemon or self._main.done():
            return
        waits = [(task, *_waiting_at(task)) for task in tasks if not task.done()]
        if self.loop.servers or self.loop.endpoints or self.receiving:
            # A server may wait for work for ever, but not for a lock that nobody will release.
            waits = [wait for wait in waits if wait[2] == "acquire"]
        if waits:
            lines = [f"{task.get_name()} waits at {line}" for task, line, _ in waits if line]
            raise Finding(
                DEADLOCK, f"{self.loop.name} waits for something that will never happen", lines
            )

    def visible(self) -> Ended:
        main = self._main
        if main is None or not main.done() or main.cancelled() or main.exception():
            return Ended(False, None)
        return Ended(True, main.result())

    def release(self) -> None:
        """Unwind the tasks with nobody listening, so that their `finally` blocks run now."""
        if self.closed or self._main is None:
            return
        ended, self.closed = self.visible(), True
        self.visible = lambda: ended  # type: ignore[method-assign]
        for _ in range(3):
            left = [task for task in self.loop.tasks if not task.done()]
            if left:
                with contextlib.suppress(Runaway):
                    self._turn(lambda tasks: [task.cancel() for task in tasks], left)
        for task in self.loop.tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            if not task.done():
                with contextlib.suppress(Exception):
                    self._turn(task.get_coro().close)
        for stream in list(self.loop.streams.values()):
            stream.close()
        self.loop.dispose()
        if self.folder is not None:
            self.folder.close()


def _waiting_at(task: Task) -> tuple[str, str]:
    """The user's innermost line in a suspended task, and the innermost function of all."""
    line = function = ""
    coroutine: Any = task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        function = frame.f_code.co_name
        if is_user_file(frame.f_code.co_filename):
            line = f"{place(frame.f_code.co_filename, frame.f_lineno)} in {function}"
        coroutine = coroutine.cr_await
    return line, function
