"""The threads of one process. Each is a greenlet, and only one runs at a time.

They change over only where one blocks or ends, in the order in which they became ready. Any other
order is an intervention.
"""

from __future__ import annotations

import asyncio.tasks
import sys
import threading
from asyncio import _get_running_loop, _set_running_loop
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable
from operator import itemgetter
from types import FrameType
from typing import Any, Protocol

from greenlet import GreenletExit, getcurrent, greenlet

from worldline.kernel.host import Runaway
from worldline.machine.accesses import WHOLE
from worldline.machine.ambient import Source, state
from worldline.machine.clock import Clock
from worldline.machine.console import Console
from worldline.machine.native import ThreadLocals
from worldline.machine.preemption import ORDER, Preemption
from worldline.machine.spins import Lap, Spin, Watch
from worldline.machine.tracing import Place, Tracer, is_importing
from worldline.machine.watchdog import watchdog
from worldline.model.assumptions import SWITCH
from worldline.model.errors import InputError, Unsupported, misuse
from worldline.model.sources import is_own_file

MAX_SWITCHES_IN_TICK = 1_000_000
MAX_THREADS = 10_000
# Real code takes time to spin. Without this, `while not done: sleep(0)` would stop the clock.
SPINS_IN_TICK = 1_000
READY_AT_ONCE = 10  # The weight of a call that is meant to block, and has no need to.
CALLS_BEFORE_WATCH = 2_000  # With no block between them.
MAX_SPIN_TICKS = 3_600_000  # A loop that spins for an hour waits for no clock.
LEAST_SPIN_TICKS = 100  # A shorter spin is no livelock, even if the world stops during it.
_RESTING, _PREEMPTED = "time to pass", "its turn"
MAIN_IDENT = 1 << 20  # The real one varies, and libraries put it in names.

by_ident: dict[int, threading.Thread] = vars(threading)["_active"]


def unsupported(
    what: str, instead: str = "Replace it with a stand-in inside the scenario"
) -> InputError:
    error = Unsupported(str(misuse(f"{what} is not supported inside a world. {instead}.")), what)
    if state.thread is not None:  # A library may catch it and carry on. It is still reported.
        state.thread.scheduler.errors.insert(0, error)
    return error


def either(real: Callable[..., Any], virtual: Callable[..., Any]) -> Callable[..., Any]:
    """Inside a process it calls `virtual`, with the running thread first. Elsewhere, `real`."""
    is_lock = getattr(virtual, "__module__", "").endswith(".locks")  # `with` would not release it.

    def call(*args: Any, **kwargs: Any) -> Any:
        if (thread := state.thread) is None:
            return real(*args, **kwargs)
        thread.count_call()
        result = virtual(thread, *args, **kwargs)
        if thread.interruption is not None and not is_lock:
            if not is_own_file(sys._getframe(1).f_code.co_filename):
                thread.take_interruption()
        return result

    return call


Running = tuple[Any, Any]  # A thread's running event loop, and the task whose step it is in.
_NOTHING_RUNS: Running = (None, None)
# Before 3.14, asyncio keeps the current task by loop. From then on, it keeps it by real thread.
_swap_task = vars(asyncio.tasks)["_swap_current_task"] if sys.version_info >= (3, 14) else None


def _exchange_running(new: Running) -> Running:
    """Tell asyncio what runs in the real thread, and give what ran there until now."""
    loop, task = _get_running_loop(), None
    if loop is not None and _swap_task is not None:
        task = _swap_task(loop, None)
    _set_running_loop(new[0])
    if new[1] is not None and _swap_task is not None:
        _swap_task(*new)
    return loop, task


# From 3.15, the collector can free a waiting thread, whose `finally` blocks then run on the real
# machine. So each is held from its start to its end.
_unfinished: set[Thread] = set()


class Owner(Source, Protocol):
    """What threads need from their process."""

    console: Console

    def note(self, what: str) -> None: ...
    def point(self, kind: str, name: str) -> bool: ...


class MainThread:
    """What `threading.main_thread()` is in one process.

    A module may have kept that object at import, so processes share it and exchange its attributes.
    """

    def __init__(self) -> None:
        self.done = False  # Whether the main function has returned. Other threads may run on.
        self.joiners: list[Thread] = []
        own = {"_name": "MainThread", "_ident": MAIN_IDENT, "_native_id": MAIN_IDENT}
        self._attributes = vars(threading.main_thread()) | own

    def exchange(self) -> None:
        handle = by_ident[MAIN_IDENT] = threading.main_thread()
        handle.__dict__, self._attributes = self._attributes, handle.__dict__
        if handle.ident != MAIN_IDENT:
            del by_ident[MAIN_IDENT]

    def end(self) -> None:
        self.done = True
        state.thread.synchronize(self.joiners)
        for thread in self.joiners:
            thread.wake()


class Thread:
    def __init__(self, scheduler: Scheduler, work: Callable[[], Any], name: str) -> None:
        self.scheduler, self.name, self._work = scheduler, name, work
        self.process: Any = scheduler.process  # The `Process`, whose module imports this one.
        self.number = scheduler.started  # In order of start, from 0.
        self.ident: int | None = None  # None for a main thread.
        self.daemon = self.done = self.is_ready = self.timed_out = self.in_sqlite = False
        self.deadline: int | None = None
        self.waits_for: Any = None  # A lock, a thread, or a word for something else.
        self.joiners: list[Thread] = []
        self.handle: Any = None  # A weak reference to its `threading.Thread`.
        self.locals: list[int] | None = None  # None if it uses those of the real thread.
        self.running = _NOTHING_RUNS  # Saved here while another thread has its turn.
        self.interruption: Callable[[], None] | None = None  # Runs the signal handlers now due.
        self.greenlet = greenlet(self._run)  # The user's own greenlets may take its place.

        self._spins, self._has_timer = (0, 0), False
        self.calls, self._next_check = 0, CALLS_BEFORE_WATCH
        self.watch: Watch | None = None  # Set while its instructions are followed.
        self.spinning: Spin | None = None

        self.preemption: Preemption | None = None  # Set while each of its steps has a site.
        self.is_site_due = True  # Whether the next thing that it touches begins a step.
        self.unbroken: list[Any] = []  # Its steps since the GIL could last have been handed over.
        self.place, self.line_before = Place("", "", 0), ""  # Its last site, and the user's line.
        self.last_call: Any = None  # The library call in which it last offered to be preempted.

    def _run(self) -> None:
        state.thread, state.source, state.running = self, self.process, True
        _unfinished.add(self)
        self.synchronize(self)
        try:
            self._work()
        except GreenletExit:
            pass
        except BaseException as error:
            self.scheduler.errors.append(error)
        _unfinished.discard(self)
        self.done = True
        self.synchronize(self.joiners)
        self.touch(self.scheduler, writes=False)
        for thread in self.joiners:
            thread.wake()
        if self.preemption is not None:
            self.preemption.stop(self)

    def wake(self) -> None:
        if self.preemption is not None:
            self.preemption.wake(self.scheduler.current, self)
        if self.waits_for is not _PREEMPTED:
            self.make_ready()

    def make_ready(self) -> None:
        if not (self.is_ready or self.done):
            self.is_ready = True
            self.scheduler.ready.append(self)

    def park(self, deadline: int | None, waits_for: Any) -> bool:
        """Block until woken, which may be for no reason. False if the deadline came first."""
        if not self.scheduler.unwinding and self.take_interruption():
            return True
        if waits_for not in (None, _RESTING):
            self.calls, self._next_check = 0, CALLS_BEFORE_WATCH
            if self.watch is not None:
                self.watch.restart()
        if self.preemption is not None:
            self.preemption.stop(self)
        is_woken = self._switch(deadline, waits_for)
        if self.preemption is not None:
            self.preemption.go_on(self)
        self.take_interruption()
        return is_woken

    def _switch(self, deadline: int | None, waits_for: Any) -> bool:
        if self.scheduler.unwinding:
            raise GreenletExit
        self.deadline, self.waits_for, self.timed_out = deadline, waits_for, False
        self.greenlet = getcurrent()
        # If a trace function has called this, the other threads must still be traced.
        sys.call_tracing(self.scheduler.hub.switch, ())
        self.deadline = self.waits_for = None
        return not self.timed_out

    def take_interruption(self) -> bool:
        """Run the signal handlers that wait for this thread. As in CPython, not inside C code."""
        if self.interruption is None or self.in_sqlite:
            return False
        run, self.interruption = self.interruption, None
        sys.call_tracing(run, ())  # A trace function may have called this.
        return True

    def wait(
        self, is_over: Callable[[], Any], queue: list[Thread], seconds: float | None, waits_for: Any
    ) -> bool:
        """Block in `queue` until `is_over()`. False if `seconds` pass first."""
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

    # Spins

    def spin(self, weight: int = 100) -> None:
        """Count one try that found nothing to do. Enough of them take a tick."""
        if weight == READY_AT_ONCE and self.watch is not None and self.watch.lap is not None:
            self.watch.lap.waits_in_vain = True
        tick, spins = self._spins
        spins = spins + weight if tick == self.scheduler.tick else weight
        self._spins = (self.scheduler.tick, spins)
        if spins >= 100 * SPINS_IN_TICK:
            self.rest()

    def rest(self) -> None:
        """Wait for the next tick, having used up this one without blocking."""
        tick = self.scheduler.tick
        while self.rest_until(tick + 1):
            pass

    def rest_until(self, timer: int | None) -> bool:
        """As `park`, for an event loop that is never idle. `timer` is its next timer's tick."""
        self.calls += CALLS_BEFORE_WATCH // 2
        self.count_call()
        tick, self._has_timer = self.scheduler.tick, timer is not None
        end = tick + (self.spinning.rest(tick) if self.spinning else 1)
        return self.park(end if timer is None else max(tick + 1, min(end, timer)), _RESTING)

    def count_call(self) -> None:
        """Count a call of the machine. After many in a row, see whether it spins."""
        self.calls += 1
        if self.calls >= self._next_check:
            self._next_check *= 2
            self.start_watch(sys._getframe(1), is_counted=True)

    def start_watch(self, frame: FrameType, is_counted: bool) -> None:
        if self.watch is None or (is_counted and not self.watch.is_counted):
            self.watch = Watch(self, is_counted)
            self.scheduler.tracer.follow_stack(frame, self)

    def skip_laps(self, lap: Lap, line: str) -> None:
        """Its loop spins, so let time pass. The longer that has lasted, the more at once."""
        scheduler = self.scheduler
        self.spinning = Spin(self.spinning.since if self.spinning else scheduler.tick, line, lap)
        if scheduler.tick - self.spinning.since >= MAX_SPIN_TICKS and not scheduler.has_sleeper():
            scheduler.errors.append(self.spinning.finding(self))
            self.wait(bool, [], None, "its loop to end")
        if not lap.awaits:  # Or else its event loop rests, and can still run its timers.
            self._has_timer = False
            self.wait(bool, [], self.spinning.rest(scheduler.tick) / 1000, _RESTING)
        if self.watch is not None:
            self.watch.go_on()

    def sleeps(self) -> bool:
        """Whether a timer will wake it, other than to spin on."""
        is_busy = self.waits_for is _RESTING or self.spinning is not None
        return self._has_timer if is_busy else self.deadline is not None

    # Preemption

    def offer_preemption(self) -> None:
        """Call it at a lock, a queue, a socket or a database. Schedules number these calls."""
        self.take_interruption()
        self.count_call()
        if self.scheduler.preemption is not None:
            self.scheduler.preemption.offer_at_call(self)

    def synchronize(self, owner: Any, weight: float = ORDER) -> None:
        """Report that it uses a lock, or anything else through which threads wait for others."""
        if self.preemption is not None:
            self.preemption.synchronize(self, owner, weight)

    def touch(self, owner: Any, writes: bool) -> None:
        if self.preemption is not None:
            self.preemption.touch(self, ((owner, WHOLE, writes),))

    def hold(self) -> None:
        """Stay preempted until it is made ready. A timer follows its tick's deliveries."""
        self._switch(self.scheduler.tick, _PREEMPTED)


class Scheduler:
    def __init__(self, process: Owner) -> None:
        self.process = process
        self.tick, self.clock, self.main = 0, Clock(), MainThread()
        self.threads: list[Thread] = []
        self.ready: deque[Thread] = deque()
        self.errors: list[BaseException] = []  # Raised with nobody to catch them.
        self.may_preempt = self.unwinding = self.is_halted = False
        self.preemption: Preemption | None = None  # Set at its second thread, if it may preempt.
        self.tracer = Tracer()
        self.current: Thread | None = None
        self.started = 0
        self.names: Counter[str] = Counter()  # How many default names of each kind it has given.
        self.polls: list[Callable[[], None]] = []  # Called whenever no thread is ready.
        self.hub: Any = None
        self._alarms: list[tuple[int, Callable[[], None]]] = []  # TCP's timers, in order.
        self._locals: ThreadLocals | None = None

    def set_tick(self, tick: int) -> None:
        if tick != self.tick:
            self.tick = tick
            self.clock.set_tick(tick)
            if self.preemption is not None:
                self.preemption.start_tick()

    def deadline(self, seconds: float | None) -> int | None:
        return self.clock.deadline(seconds)

    def start(self, work: Callable[[], Any], name: str, own_locals: bool = True) -> Thread:
        if len(self.threads) >= MAX_THREADS:
            raise Runaway(f"one process had more than {MAX_THREADS:,} threads")
        thread = Thread(self, work, name)
        if self.started == 1 and not self.unwinding:
            self.process.note(SWITCH)
        if own_locals:
            self._locals = self._locals or ThreadLocals()
            thread.locals = self._locals.empty()
        self.started += 1
        self.threads.append(thread)
        if self.may_preempt and self.current is not None and not self.unwinding:
            self._trace_for_preemption(self.current, thread)
        thread.wake()
        return thread

    def _trace_for_preemption(self, parent: Thread, child: Thread) -> None:
        self.preemption = self.preemption or Preemption(self)
        if self.preemption.is_traced:
            parent.preemption = child.preemption = self.preemption
            parent.start_watch(sys._getframe(), is_counted=True)
            child.watch = Watch(child, is_counted=True)

    def run(self) -> None:
        """Run threads until all of them wait."""
        ready, self.hub = self.ready, getcurrent()
        outer = state.thread, state.source, _exchange_running(_NOTHING_RUNS)
        watchdog.start(self._check_for_spin)
        self.main.exchange()
        try:
            for _ in range(MAX_SWITCHES_IN_TICK):
                if not ready:
                    for poll in self.polls:
                        poll()
                if not ready or self.errors or self.is_halted:
                    return
                thread = ready.popleft()
                thread.is_ready = False
                if not thread.done:
                    self._enter(thread, thread.greenlet.switch)
            raise Runaway(f"one process changed threads {MAX_SWITCHES_IN_TICK:,} times in one tick")
        finally:
            watchdog.stop()
            self.tracer.switch_to(None)
            self.main.exchange()
            state.thread, state.source = outer[:2]
            _exchange_running(outer[2])

    def _enter(self, thread: Thread, resume: Callable[[], Any]) -> None:
        held: Any = thread.locals
        swap: Any = self._locals
        if not thread.greenlet:
            thread.greenlet.parent = self.hub
        if held is None:
            state.thread, state.source = thread, self.process
        else:
            swap.exchange(held)
        _exchange_running(thread.running)
        self.tracer.switch_to(None if self.unwinding else thread)
        self.current = thread
        try:
            resume()
        finally:
            self.current = None
            thread.running = _exchange_running(_NOTHING_RUNS)
            if held is None:
                state.thread = state.source = None
            else:
                swap.exchange(held)
        if thread.done and thread.preemption is not None:  # It may have been killed as it ran.
            thread.preemption.stop(thread)
        if thread.done and not thread.greenlet:
            self.threads.remove(thread)
            if held is not None:
                swap.release(held)

    def halt(self) -> None:
        """Stop all threads where they are. The one that runs now is the first to go on."""
        if self.unwinding:
            return
        self.is_halted = True
        if (thread := self.current) is not None:
            inside = state.thread, state.source  # It may be doing something on the real machine.
            thread.is_ready = True
            self.ready.appendleft(thread)
            thread._switch(None, None)
            state.thread, state.source = inside

    def _check_for_spin(self, frame: FrameType, seconds: float) -> None:
        """A tracer that counts lines first gets time to reach its limit, as it would in any run."""
        is_early = sys.gettrace() is not None and seconds < 0.3
        if self.current is not None and getcurrent() is not self.hub:
            if not (is_early or is_importing()):
                self.current.start_watch(frame, is_counted=False)

    def has_sleeper(self) -> bool:
        return any(thread.sleeps() for thread in self.threads)

    def livelocks(self, tick: int) -> list[BaseException]:
        """At the world's end, a finding for each spin that no timer was going to end."""
        found: list[BaseException] = []
        for thread in self.threads:
            spin = None if thread.done else thread.spinning
            if spin is not None and tick - spin.since >= LEAST_SPIN_TICKS:
                if spin.lap.waits_in_vain or not (spin.lap.reads_clock or self.has_sleeper()):
                    found.append(spin.finding(thread))
        return found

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
        for thread in sorted(due, key=lambda t: (t.waits_for is _PREEMPTED, t.deadline)):
            thread.timed_out = True
            thread.make_ready() if thread.waits_for is _PREEMPTED else thread.wake()

    def unwind(self) -> None:
        """End every thread. From now on, a call that would block raises instead."""
        self.unwinding, self.is_halted, self.hub = True, False, getcurrent()
        self.ready.clear()
        outer = state.thread, state.source, _exchange_running(_NOTHING_RUNS)
        self.main.exchange()
        for thread in list(self.threads):
            while thread.greenlet:  # Each of the user's greenlets hands over to its parent.
                running = thread.greenlet
                self._enter(thread, running.throw)
                parent = running.parent
                thread.greenlet = running if parent is None or parent is self.hub else parent
        self.tracer.switch_to(None)
        self.main.exchange()
        state.thread, state.source = outer[:2]
        _exchange_running(outer[2])
