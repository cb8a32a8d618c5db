"""Reading clocks, sleeping, and setting timers."""

from __future__ import annotations

import errno
import signal
import time
from functools import partial

from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.signals import BY_TIMER, Signal
from worldline.hosts.native.tasks import Interrupted, Thread
from worldline.hosts.native.timers import IntervalTimer, TimerFile
from worldline.kernel.tcp.endpoint import error
from worldline.model.inputs import UPTIME

SECOND, MILLISECOND, MICROSECOND = 10**9, 10**6, 10**3  # In nanoseconds.
WALL, MONOTONIC = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC
_WALL_CLOCKS = (WALL, 5, 8, 11)  # Also the coarse one, the alarm's, and atomic time.
_PROCESSOR_CLOCKS = (time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID)
_IS_ABSOLUTE = 1
_ALARM = -1  # The id of the timer of `alarm` and `setitimer`.
_NOTIFIES_NOBODY, _NOTIFIES_A_THREAD = 1, 4
_RESIDENT_KILOBYTES = 16_384


def now(thread: Thread, clock: int) -> int:
    """What a clock reads. Asking takes no time."""
    machine = thread.machine
    if clock in _WALL_CLOCKS:
        return machine.wall_clock()
    if clock < 0 or clock in _PROCESSOR_CLOCKS:  # A negative one is that of a thread or a process.
        return machine.clock.busy_ns
    if machine.may_crash:
        machine.note(UPTIME)
    return machine.clock.origin_ns + machine.clock.elapsed_ns()


def _reading(thread: Thread, clock: int) -> int:
    thread.idle()
    thread.machine.clock.read_by(thread)
    found = now(thread, clock)
    if clock not in _PROCESSOR_CLOCKS:
        thread.machine.lend(clock, found)
    return found


def read_time(thread: Thread, address: int, unit: int = 1) -> int | None:
    """A `timespec`, or a `timeval` if `unit` is MICROSECOND. None for a null address."""
    if not address:
        return None
    seconds, fraction = thread.memory.unpack("qq", address)
    if seconds < 0 or fraction < 0 or (unit == 1 and fraction >= SECOND):
        raise error(errno.EINVAL)
    return int(seconds * SECOND + fraction * unit)


def write_time(thread: Thread, address: int, nanoseconds: int, unit: int = 1) -> None:
    thread.memory.pack("qq", address, nanoseconds // SECOND, nanoseconds % SECOND // unit)


@answers("clock_gettime")
def clock_gettime(thread: Thread, clock: Int, address: int) -> int:
    write_time(thread, address, _reading(thread, clock))
    return 0


@answers("gettimeofday")
def gettimeofday(thread: Thread, address: int, zone: int) -> int:
    write_time(thread, address, _reading(thread, WALL), MICROSECOND)
    thread.memory.pack("ii", zone, 0, 0)
    return 0


@answers("time")
def whole_seconds(thread: Thread, address: int) -> int:
    thread.memory.pack("q", address, seconds := _reading(thread, WALL) // SECOND)
    return seconds


@answers("clock_getres")
def clock_getres(thread: Thread, clock: Int, address: int) -> int:
    write_time(thread, address, 1)
    return 0


@answers("times")
def times(thread: Thread, address: int) -> int:
    """Its unit is a hundredth of a second."""
    thread.memory.pack("q24x", address, thread.machine.clock.busy_ns * 100 // SECOND)
    return _reading(thread, MONOTONIC) * 100 // SECOND


@answers("getrusage")
def getrusage(thread: Thread, who: Int, address: int) -> int:
    seconds, rest = divmod(thread.machine.clock.busy_ns, SECOND)
    thread.memory.pack("qq16xq104x", address, seconds, rest // MICROSECOND, _RESIDENT_KILOBYTES)
    return 0


@answers("nanosleep")
def nanosleep(thread: Thread, address: int, left: int) -> int:
    return clock_nanosleep(thread, MONOTONIC, 0, address, left)


@answers("clock_nanosleep")
def clock_nanosleep(thread: Thread, clock: Int, flags: Int, address: int, left: int) -> int:
    machine, length = thread.machine, read_time(thread, address) or 0
    if flags & _IS_ABSOLUTE:
        length, left = length - now(thread, clock), 0
    if length <= 0:
        return sched_yield(thread)
    end = machine.clock.elapsed_ns() + length
    try:
        thread.wait(bool, (), machine.deadline(length), may_restart=False)
    except Interrupted:
        write_time(thread, left, max(0, end - machine.clock.elapsed_ns()))
        raise
    return 0


@answers("sched_yield")
def sched_yield(thread: Thread) -> int:
    thread.idle()
    thread.give_way()
    return 0


# Timers


def _exchange(
    thread: Thread, timer: IntervalTimer, new: int, old: int, flags: int = 0, unit: int = 1
) -> int:
    """Each address has an interval, and then a value."""
    interval, value = (read_time(thread, new + at, unit) or 0 if new else 0 for at in (0, 16))
    if old:
        write_time(thread, old, timer.interval_ns, unit)
        write_time(thread, old + 16, max(timer.left_ns(), unit) if timer.left_ns() else 0, unit)
    if new:
        since = now(thread, timer.clock) if flags & _IS_ABSOLUTE else 0
        timer.set(value - since if value else None, interval)
    return 0


def _alarm(thread: Thread) -> IntervalTimer:
    process = thread.process
    if _ALARM not in process.timers:
        send = partial(process.send, Signal(signal.SIGALRM))
        process.timers[_ALARM] = IntervalTimer(thread.machine, process.pid, MONOTONIC, send)
    return process.timers[_ALARM]


@answers("alarm")
def alarm(thread: Thread, seconds: Int) -> int:
    left = (timer := _alarm(thread)).left_ns()
    timer.set(seconds * SECOND or None)
    return -(-left // SECOND)


@answers("setitimer")
def setitimer(thread: Thread, which: Int, new: int, old: int) -> int:
    """A program takes next to no processor time here, so a timer of that never fires."""
    if which != signal.ITIMER_REAL:
        thread.memory.pack("32x", old)
        return 0
    return _exchange(thread, _alarm(thread), new, old, unit=MICROSECOND)


@answers("getitimer")
def getitimer(thread: Thread, which: Int, old: int) -> int:
    return setitimer(thread, which, 0, old)


@answers("timer_create")
def timer_create(thread: Thread, clock: Int, event: int, address: int) -> int:
    process, number = thread.process, max([_ALARM, *thread.process.timers]) + 1
    value, sent, how, tid = (number, signal.SIGALRM, 0, 0)
    if event:
        value, sent, how, tid = thread.memory.unpack("Qiii", event)

    def fire() -> None:
        if how != _NOTIFIES_NOBODY and clock >= 0 and clock not in _PROCESSOR_CLOCKS:
            target = thread.tree.threads.get(tid) if how == _NOTIFIES_A_THREAD else None
            process.send(Signal(sent, BY_TIMER, 0, value), target)

    process.timers[number] = IntervalTimer(thread.machine, process.pid, clock, fire)
    thread.memory.pack("i", address, number)
    return 0


def _timer(thread: Thread, number: int) -> IntervalTimer:
    if number < 0 or number not in thread.process.timers:
        raise error(errno.EINVAL)
    return thread.process.timers[number]


@answers("timer_settime")
def timer_settime(thread: Thread, number: Int, flags: Int, new: int, old: int) -> int:
    return _exchange(thread, _timer(thread, number), new, old, flags)


@answers("timer_gettime")
def timer_gettime(thread: Thread, number: Int, old: int) -> int:
    return _exchange(thread, _timer(thread, number), 0, old)


@answers("timer_getoverrun")
def timer_getoverrun(thread: Thread, number: Int) -> int:
    return 0


@answers("timer_delete")
def timer_delete(thread: Thread, number: Int) -> int:
    _timer(thread, number).set(None)
    del thread.process.timers[number]
    return 0


@answers("timerfd_create")
def timerfd_create(thread: Thread, clock: Int, flags: Int) -> int:
    return thread.hold(TimerFile(thread.machine, thread.process.pid, clock), flags)


@answers("timerfd_settime")
def timerfd_settime(thread: Thread, descriptor: Int, flags: Int, new: int, old: int) -> int:
    file = thread.described(descriptor, TimerFile)
    file.count = 0 if new else file.count
    return _exchange(thread, file.timer, new, old, flags)


@answers("timerfd_gettime")
def timerfd_gettime(thread: Thread, descriptor: Int, old: int) -> int:
    return timerfd_settime(thread, descriptor, 0, 0, old)
