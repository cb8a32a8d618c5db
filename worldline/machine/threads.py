"""The threads of one process. Each is a greenlet, and only one runs at a time.

They change over only where one blocks or ends, in the order in which they became ready. Any other
order is an intervention.
"""

from __future__ import annotations

import math
import sys
from asyncio import _get_running_loop, _set_running_loop
from bisect import insort
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from traceback import walk_stack
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet

from worldline.kernel.host import Runaway
from worldline.machine.ambient import state
from worldline.machine.native import ThreadLocals
from worldline.model.assumptions import SWITCH
from worldline.model.errors import InputError, misuse, place
from worldline.model.sources import is_engine_file, is_user_file

MAX_SWITCHES_IN_TICK = 1_000_000
MAX_THREADS = 10_000
# Real code takes time to spin. Without this, `while not done: sleep(0)` would stop the clock.
SPINS_IN_TICK = 1_000


def unsupported(
    what: str, instead: str = "Replace it with a stand-in inside the scenario"
) -> InputError:
    error = misuse(f"{what} is not supported inside a world. {instead}.")
    if state.thread is not None:  # A library may catch it and carry on. It is still reported.
        state.thread.scheduler.errors.insert(0, error)
    return error


def either(real: Callable[..., Any], virtual: Callable[..., Any]) -> Callable[..., Any]:
    """Inside a process it calls `virtual`, with the running thread first. Elsewhere, `real`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        thread = state.thread
        return real(*args, **kwargs) if thread is None else virtual(thread, *args, **kwargs)

    return call


class Thread:
    def __init__(self, scheduler: Scheduler, work: Callable[[], Any], name: str) -> None:
        self.scheduler, self.name, self._work = scheduler, name, work
        self.process: Any = scheduler.process
        self.ident: int | None = None  # None for a main thread.
        self.daemon = self.done = self.is_ready = self.timed_out = self.in_sqlite = False
        self.deadline: int | None = None
        self.waits_for: Any = None  # A lock, a thread, or a word for something else.
        self.joiners: list[Thread] = []
        self.handle: Any = None  # A weak reference to its `threading.Thread`.
        self.locals: list[int] | None = None  # None if it uses those of the real thread.
        self.loop: Any = None  # Its running event loop.
        self.last_call: Any = None  # The library call in which it last offered to be preempted.
        self.line = ""  # The user's line at which it did.
        self.greenlet = greenlet(self._run)  # The user's own greenlets may take its place.
        self._spins = (0, 0)

    def _run(self) -> None:
        state.thread, state.source, state.running = self, self.process, True
        try:
            self._work()
        except GreenletExit:
            pass
        except BaseException as error:
            self.scheduler.errors.append(error)
        self.done = True
        for thread in self.joiners:
            thread.wake()

    def wake(self) -> None:
        if not (self.is_ready or self.done):
            self.is_ready = True
            self.scheduler.ready.append(self)

    def park(self, deadline: int | None, waits_for: Any) -> bool:
        """Block until woken. False if the deadline came first."""
        scheduler = self.scheduler
        if scheduler.unwinding:
            raise GreenletExit
        self.deadline, self.waits_for, self.timed_out = deadline, waits_for, False
        self.greenlet = getcurrent()
        scheduler.hub.switch()
        self.deadline = self.waits_for = None
        return not self.timed_out

    def wait(
        self, is_over: Callable[[], Any], queue: list[Thread], seconds: float | None, waits_for: Any
    ) -> bool:
        """Block in `queue` until something is so. False if `seconds` pass first."""
        if is_over():
            return True
        if seconds is not None and seconds <= 0:
            self.spin()
            return False
        deadline = self.scheduler.deadline(seconds)
        queue.append(self)
        try:
            while self.park(deadline, waits_for) and not is_over():
                pass
        finally:
            queue.remove(self)
        return bool(is_over())

    def sleep(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        if seconds:
            self.wait(bool, [], seconds, "sleep")
        else:
            self.spin()
            self.give_way()

    def give_way(self) -> None:
        if self.scheduler.ready:
            self.wake()
            self.park(None, None)

    def spin(self, weight: int = 100) -> None:
        """Count one try that found nothing to do. Enough of them take a tick."""
        tick, spins = self._spins
        spins = spins + weight if tick == self.scheduler.tick else weight
        self._spins = (self.scheduler.tick, spins)
        if spins >= 100 * SPINS_IN_TICK:
            self.wait(bool, [], 0.001, "sleep")

    def offer_preemption(self) -> None:
        """Each call to the standard library that reaches a lock, a queue or a socket is one."""
        scheduler = self.scheduler
        if not scheduler.may_preempt or len(scheduler.threads) < 2 or scheduler.unwinding:
            return
        frames = [frame for frame, _ in walk_stack(sys._getframe(1))]
        paths = [frame.f_code.co_filename for frame in frames]
        if any(path.startswith("<frozen importlib") for path in paths):
            return  # Whether a module is loaded yet must not matter.
        caller = next((n for n, path in enumerate(paths) if not is_engine_file(path)), None)
        if caller is None or frames[caller - 1] is self.last_call:
            return
        self.last_call, before = frames[caller - 1], self.line
        user = next((n for n, path in enumerate(paths) if is_user_file(path)), caller)
        line = place(paths[user], frames[user].f_lineno)
        self.line = line if is_user_file(paths[user]) else before
        if user != caller:
            line += f", in {place(paths[caller], frames[caller].f_lineno)}"
        is_new = self.line != before
        if scheduler.preempted and is_new:
            self.process.say(f"{self.name} goes first, at {self.line}")
        if self.process.point("preempt", line):
            after = f", after {before}" * (is_new and bool(before))
            self.process.say(f"{self.name} is preempted at {line}{after}")
            scheduler.preempted += 1
            while self.park(scheduler.tick, "its turn"):  # Timers follow the tick's deliveries.
                pass
            scheduler.preempted -= 1
            self.process.say(f"{self.name} goes on, at {line}")


class Scheduler:
    def __init__(self, process: Any) -> None:
        self.process = process
        self.tick = 0
        self.time = 0.0  # In seconds. It may be a little past the tick, to a timer's deadline.
        self.threads: list[Thread] = []
        self.ready: deque[Thread] = deque()
        self.errors: list[BaseException] = []  # Raised with nobody to catch them.
        self.may_preempt = self.unwinding = False
        self.preempted = self.started = 0
        self.polls: list[Any] = []  # They look at real pipes when all is idle.
        self.hub: Any = None
        self._alarms: list[tuple[int, Callable[[], None]]] = []  # The system's own, in order.
        self._locals: ThreadLocals | None = None

    def set_tick(self, tick: int) -> None:
        if tick != self.tick:
            self.tick, self.time = tick, tick / 1000

    def deadline(self, seconds: float | None) -> int | None:
        """Rounded up, so that no wait ends early. The slack absorbs float error."""
        if seconds is None or seconds == math.inf:
            return None
        return self.tick + max(1, math.ceil(seconds * 1000 - 1e-6))

    def start(self, work: Callable[[], Any], name: str, own_locals: bool = True) -> Thread:
        if len(self.threads) >= MAX_THREADS:
            raise Runaway(f"one process had more than {MAX_THREADS:,} threads")
        thread = Thread(self, work, name)
        if self.started == 1 and not self.unwinding:
            self.process.ctx._port.note(SWITCH)
        if own_locals:
            self._locals = self._locals or ThreadLocals()
            thread.locals = self._locals.empty()
        self.started += 1
        self.threads.append(thread)
        thread.wake()
        return thread

    def run(self) -> None:
        """Run threads until all of them wait."""
        ready, self.hub = self.ready, getcurrent()
        outer = state.thread, state.source, _get_running_loop()
        try:
            for _ in range(MAX_SWITCHES_IN_TICK):
                if not ready:
                    for poll in self.polls:
                        poll()
                if not ready or self.errors:
                    return
                thread = ready.popleft()
                thread.is_ready = False
                if not thread.done:
                    self._enter(thread, thread.greenlet.switch)
            raise Runaway(f"one process changed threads {MAX_SWITCHES_IN_TICK:,} times in one tick")
        finally:
            state.thread, state.source = outer[:2]
            _set_running_loop(outer[2])

    def _enter(self, thread: Thread, resume: Callable[[], Any]) -> None:
        held: Any = thread.locals
        swap: Any = self._locals
        if not thread.greenlet:
            thread.greenlet.parent = self.hub
        if held is None:
            state.thread, state.source = thread, self.process
        else:
            swap.exchange(held)
        _set_running_loop(thread.loop)
        try:
            resume()
        finally:
            thread.loop = _get_running_loop()
            if held is None:
                state.thread = state.source = None
            else:
                _set_running_loop(None)
                swap.exchange(held)
        if thread.done:
            self.threads.remove(thread)
            if held is not None:
                swap.release(held)

    def set_alarm(self, ticks: int, action: Callable[[], None]) -> None:
        insort(self._alarms, (self.tick + ticks, action), key=itemgetter(0))

    def next_deadline(self) -> int | None:
        found = self._alarms[0][0] if self._alarms else None
        for thread in self.threads:
            if thread.deadline is not None and (found is None or thread.deadline < found):
                found = thread.deadline
        return found

    def expire(self) -> None:
        """Wake the threads whose deadlines have come, the earliest first."""
        while self._alarms and self._alarms[0][0] <= self.tick:
            self._alarms.pop(0)[1]()
        due = [t for t in self.threads if t.deadline is not None and t.deadline <= self.tick]
        for thread in sorted(due, key=lambda t: (t.waits_for == "its turn", t.deadline)):
            thread.timed_out = True
            thread.wake()

    def unwind(self) -> None:
        """End every thread. From now on, a call that would block raises instead."""
        self.unwinding, self.hub = True, getcurrent()
        self.ready.clear()
        outer = state.thread, state.source, _get_running_loop()
        for thread in list(self.threads):
            while thread.greenlet:  # Each of the user's greenlets hands over to its parent.
                running = thread.greenlet
                self._enter(thread, running.throw)
                parent = running.parent
                thread.greenlet = running if parent is None or parent is self.hub else parent
        state.thread, state.source = outer[:2]
        _set_running_loop(outer[2])
