"""A function or a coroutine as a role. To the kernel it is one more object with handlers."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any

from greenlet import getcurrent

from worldline.api.world import ProcessSpec
from worldline.kernel.agenda import Marking
from worldline.kernel.context import Context, seeded
from worldline.kernel.host import LINE, Finding, Runaway
from worldline.kernel.systems import Boot
from worldline.machine import ambient, findings, locks
from worldline.machine.cancels import Cancels
from worldline.machine.files import Folder
from worldline.machine.loop import Task, TickLoop
from worldline.machine.network import NetworkLoop
from worldline.machine.stack import Stack
from worldline.machine.threads import Scheduler, Thread
from worldline.machine.tracking import Tracker
from worldline.model.assumptions import GLOBAL_DRAW
from worldline.model.errors import Abandon, caller
from worldline.model.segments import Datagram, Segment, Unreachable, Written

EPOCH_SECONDS = 1_700_000_000  # What time.time() reads at tick 0.
MAX_OUTPUT_LINES = 1_000  # The last ones are kept.
_FIRST_PID = 1_000
_WAKE = "loop"
_OWN_STREAM = 3  # As a Wake of 2, but what else its sender has sent is not put off with it.
_COLOURS = re.compile("\x1b\\[[0-9;]*m")


@dataclass(frozen=True)
class Ended:
    """What `trace.state` shows of a process."""

    done: bool
    result: Any


def _is_same_stream(segment: Segment, body: Any) -> bool:
    return isinstance(body, Segment) and body.subject == segment.subject


class Process:
    def __init__(self, spec: ProcessSpec, roles: Sequence[str], boot: Boot) -> None:
        self.spec, self.roles, self.boot = spec, roles, boot
        self.ctx: Context
        self.stack: Stack
        self.name, self.pid = "", 0
        self.scheduler = Scheduler(self)
        self.main_loop: TickLoop | None = None  # Of a process that is a coroutine.
        self.loops: list[TickLoop] = []
        self.mailbox: asyncio.Queue[tuple[Any, Any]] | None = None
        self.folder: Folder | None = None
        self.receiving = 0
        self.is_started = self.closed = self.may_crash = False
        self.tracker: Tracker | None = None  # Of its folder, if it may crash.
        self.ended = Ended(False, None)
        self.output: deque[tuple[int, str]] = deque(maxlen=MAX_OUTPUT_LINES)
        self.assertions: list[AssertionError] = []  # Those made since it last waited.
        self.exit_hooks: list[Callable[[], Any]] = []

        # What the system would keep for it.
        self.sockets: dict[int, Any] = {}
        self.last_descriptor = self.databases_opened = 0
        self.holds: dict[int, locks.Hold] = {}
        self.getters: dict[int, list[Thread]] = {}
        self.busy_timeouts: dict[int, float] = {}
        self.unsent_plaintexts: dict[int, bytearray] = {}  # By the id of each TLS buffer.
        self.signal_handlers: dict[int, Any] = {}

        self._random: Random | None = None
        self._main: Task | None = None
        self.is_exiting = False
        self._alarm: int | None = None
        self._line = ""  # What has been written since the last newline.
        self._put_off: list[tuple[int, Callable[..., None], tuple[Any, ...]]] = []
        self._in_pools: list[AssertionError] = []
        self._cancels = Cancels(self)
        self._unread: tuple[Any, ...] = ()

    # The machine, as this process sees it

    def nanoseconds(self, clock: str) -> int:
        if (thread := ambient.state.thread) is not None:
            thread.spin(1)
        return self.wall_clock() if clock == "time" else round(self.scheduler.time * 1e9)

    def wall_clock(self) -> int:
        return EPOCH_SECONDS * 10**9 + round(self.scheduler.time * 1e9)

    def generator(self) -> Random:
        if ambient.is_importing():
            return Random(ambient.IMPORT_SEED)
        if self._random is None:  # Seeded anew at each start, or a restart would repeat its UUIDs.
            self._random = Random(seeded(f"{self.name} {self.stack.epoch}", self.ctx._port.seed()))
            self.ctx._port.note(GLOBAL_DRAW)
        return self._random

    def send(self, to: str, body: Any) -> None:
        if self.tracker is not None:
            self.tracker.look()
        if not self.closed:
            # Outside its threads, the stack has only the code that runs the world.
            if self.wants_points(LINE) and getcurrent().parent is not None and (line := caller()):
                self.point(LINE, line)
            self.ctx.send(to, body)

    def wants_points(self, kind: str) -> bool:
        return self.ctx._port.wants_points(kind)

    def point(self, kind: str, name: str) -> bool:
        return not self.closed and self.ctx._port.point(kind, name)

    def write(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            self.say(line)

    def say(self, line: str) -> None:
        if not self.closed:
            self.output.append((self.scheduler.tick, _COLOURS.sub("", line)))

    def lines(self) -> list[tuple[int, str]]:
        return [*self.output, *[(self.scheduler.tick, self._line)] * bool(self._line)]

    def adopt(self, loop: TickLoop) -> None:
        self.loops.append(loop)
        if self.wants_points("cancel"):
            loop.cancels = self._cancels

    def inbox(self) -> asyncio.Queue[tuple[Any, Any]]:
        if self.mailbox is None:
            self.mailbox = asyncio.Queue()
        return self.mailbox

    # Handlers

    def on_start(self, ctx: Context, restarted: bool = False) -> None:
        self.ctx, self.name, self.is_started = ctx, ctx.name, True
        self.pid = _FIRST_PID + self.roles.index(ctx.name)
        epoch = ctx.now if restarted else 0
        self.stack = Stack(self, epoch)
        self.may_crash = self.wants_points("crash")
        self.scheduler.may_preempt = self.wants_points("preempt")
        is_coroutine = inspect.iscoroutinefunction(self.spec.main)
        self._turn(self.scheduler.start, self._run_main, "MainThread", not is_coroutine)

    def on_restart(self, ctx: Context) -> None:
        self.on_start(ctx, restarted=True)

    def tell(self, action: str, *arguments: Any) -> None:
        if not self.closed:
            self.ctx._port.act(action, *arguments)

    def _run_main(self) -> None:
        try:
            result = self.spec.main(*self.spec.args)
        except SystemExit as leaving:
            if leaving.code:
                raise
            result = None
        if asyncio.iscoroutine(result):
            self.main_loop = NetworkLoop(self)
            self._main = self.main_loop.create_task(result, name="main")
            self._main.add_done_callback(self._end_coroutine)
            return self.main_loop.run_forever()
        self._exit(ambient.state.thread)
        self.ended = Ended(True, result)

    def on_message(self, ctx: Context, body: Any) -> None:
        fault, sender = ctx._port.marking, ctx.sender
        if isinstance(body, Segment):
            read: Callable[..., None] = self.stack.on_segment
        else:
            read = (
                self.stack.on_datagram if isinstance(body, Datagram | Unreachable) else self._post
            )
        if self.scheduler.may_preempt and fault is None and self._is_preempted(sender, body):
            fault = Marking("wake", _OWN_STREAM)
        if fault is None and not self._put_off:
            return self._turn(read, sender, body)
        kind, amount = fault or (None, 0)
        # What follows a segment that was put off must wait behind it.
        ahead = (
            stage
            for stage, _, (peer, earlier, *_) in self._put_off
            if peer == sender and (stage != _OWN_STREAM or _is_same_stream(earlier, body))
        )
        stage = max([amount if kind == "wake" else 0, *ahead])
        if kind == "reset":
            reads: list[tuple[Any, ...]] = [(sender, body, True)]
        elif kind == "split" and amount < len(body.payload):
            parts = (body.payload[:amount], body.payload[amount:])
            reads = [(sender, replace(body, payload=part)) for part in parts]
        else:
            reads = [(sender, body)]
        for arguments in reads:
            if stage:
                self._put_off.append((stage, read, arguments))
                self._set_alarm(ctx.now)
            else:
                self._turn(read, *arguments)

    def _is_preempted(self, sender: str, body: Any) -> bool:
        """Ready tasks run in order, so one goes before another only if its data comes sooner."""
        tasks = (task for loop in self.loops for task in loop.tasks if not task.done())
        has_rivals = isinstance(body, Written) and len([*islice(tasks, 2)]) > 1
        return has_rivals and self.point("preempt", f"from {sender}")

    def _post(self, sender: Any, body: Any) -> None:
        self.inbox().put_nowait((sender, body))

    def on_timer(self, ctx: Context, name: str) -> None:
        self._alarm = None
        put_off, self._put_off = self._put_off, []

        def one_pass() -> None:
            """As on the real loop: first what the selector reported, then the timers now due."""
            for stage, read, arguments in put_off:
                if stage == 1:
                    read(*arguments)
            self.scheduler.expire()

        self._turn(one_pass)
        for stage, read, arguments in put_off:
            if stage != 1:
                self._turn(read, *arguments)

    def _turn(self, action: Callable[..., Any], *arguments: Any) -> None:
        """Do one thing as this process, and run its threads until all of them wait."""
        scheduler = self.scheduler
        scheduler.set_tick(self.ctx._port.now())
        action(*arguments)
        if scheduler.ready:
            scheduler.run()
        if self.may_crash:
            self._tell_the_system()
        if self.assertions:
            scheduler.errors[:0] = [e for e in self.assertions if findings.was_swallowed(e)]
            self._in_pools += filter(findings.is_left_in_a_pool, self.assertions)
            self.assertions.clear()
        if scheduler.errors:
            raise self._finding(scheduler.errors[0])
        self._set_alarm(scheduler.tick if self._put_off else scheduler.next_deadline())

    def _tell_the_system(self) -> None:
        if self.tracker is not None:
            self.tracker.look()
        if (unread := self.stack.unread()) != self._unread:
            self._unread = unread
            self.tell("leave_unread", unread)

    def _finding(self, error: BaseException) -> BaseException:
        return findings.as_finding(self.name, error)

    def _set_alarm(self, tick: int | None) -> None:
        if tick != self._alarm:
            self._alarm = tick
            if tick is None:
                self.ctx.cancel_timer(_WAKE)
            else:
                self.ctx.set_timer(_WAKE, max(0, tick - self.ctx.now))

    # Ending

    def _end_coroutine(self, main: asyncio.Future[Any]) -> None:
        """As `asyncio.run` ends: cancel what is left; then the system closes the sockets."""
        loop: Any = self.main_loop
        self.is_exiting = True
        error = None if main.cancelled() else main.exception()
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.scheduler.errors.append(error)
        elif not main.cancelled() and error is None:
            self.ended = Ended(True, main.result())
        left = [task for task in loop.tasks if not task.done()]
        for task in left:
            task.cancel()

        async def close() -> None:
            if left:
                await asyncio.wait(left)
            loop.timers.clear()
            if self._must_wait_for(loop.thread):
                self.scheduler.start(lambda: self._exit(ambient.state.thread), "the exit")
            else:
                self._exit(loop.thread)

        loop.create_task(close(), name="exit")

    def _must_wait_for(self, last: Thread) -> list[Thread]:
        threads = (t for t in self.scheduler.threads if t is not last and t.ident is not None)
        return [t for t in threads if not (t.daemon or t.done or locks.is_idle_worker(t))]

    def _exit(self, last: Thread) -> None:
        """As Python exits: wait for the threads that are no daemons, and leave the rest."""

        def look() -> None:
            if not self._must_wait_for(last):
                last.wake()

        while left := self._must_wait_for(last):
            self.scheduler.polls.append(look)
            last.park(None, left[0])
            self.scheduler.polls.remove(look)
        while self.exit_hooks:
            self.exit_hooks.pop()()
        self.stack.close()
        for thread in self.scheduler.threads:
            if thread is not last:
                thread.done, thread.deadline = True, None
        self.is_exiting = True
        if self.spec.is_command:
            self.ctx._port.act("exit")

    def on_finish(self, quiet: bool) -> None:
        if not self.is_started:
            return
        tasks = [task for loop in self.loops for task in loop.tasks]
        if (error := findings.unretrieved(tasks)) is not None:
            raise findings.as_finding(self.name, error, findings.UNRETRIEVED)
        for error in filter(findings.is_left_in_a_pool, self._in_pools):
            raise self._finding(error)
        if self.spec.daemon or self.is_exiting:
            return
        serves = self.stack.listeners or self.stack.mailboxes or self.receiving
        threads = [thread for thread in self.scheduler.threads if not thread.done]
        if lines := findings.stuck(threads, tasks, quiet, bool(serves) or self.spec.is_command):
            reason = f"{self.name} waits for something that will never happen"
            raise Finding(findings.DEADLOCK, reason, lines)

    def stop(self) -> None:
        """None of its code runs again, as after a crash. Its files are still there."""
        self.write("\n" * bool(self._line))
        self.closed = True

    def unwind(self) -> None:
        """Free what it holds, with nobody listening. Its `finally` blocks run now."""
        self.stop()
        scheduler, threads = self.scheduler, list(self.scheduler.threads)

        def close_tasks() -> None:
            for loop in self.loops:
                asyncio._set_running_loop(loop)
                for task in loop.tasks:
                    task._log_destroy_pending = task._log_traceback = False  # type: ignore[attr-defined]
                    if not task.done():
                        with contextlib.suppress(Exception, Abandon, asyncio.CancelledError):
                            coroutine: Any = task.get_coro()
                            coroutine.close()
                loop.thread = None
                loop.close()

        scheduler.unwind()
        if self.loops:
            scheduler.errors.clear()
            scheduler.start(close_tasks, "MainThread", False)
            with contextlib.suppress(Runaway):
                scheduler.run()
        locks.forget(threads)

    def close_files(self) -> None:
        if self.folder is not None:
            self.folder.close()
