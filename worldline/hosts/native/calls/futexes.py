"""futex(2), on which a program's locks and conditions wait."""

from __future__ import annotations

import errno
from collections.abc import Hashable
from dataclasses import dataclass

from worldline.hosts.native.calls.clocks import MONOTONIC, WALL, now, read_time
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.tasks import Thread

_WAIT, _WAKE, _REQUEUE, _COMPARE_AND_REQUEUE, _WAIT_FOR_BITS, _WAKE_BITS = 0, 1, 3, 4, 9, 10
_IS_PRIVATE, _BY_WALL_CLOCK = 128, 256
_ALL, _PAGE = 1 << 30, 4096
_CALLS_OF_A_BUSY_THREAD = 50


@dataclass(eq=False, slots=True)
class _Waiter:
    thread: Thread
    is_woken: bool = False


def _key(thread: Thread, address: int, is_private: bool) -> Hashable:
    """Two processes may map a shared word anywhere, but always at the same offset in a page."""
    return (thread.memory, address) if is_private else address % _PAGE


def wake(thread: Thread, address: int, most: int = _ALL, is_private: bool = False) -> int:
    """All who share a key that is not private are woken. futex(2) allows a spurious wake-up."""
    waiters = thread.tree.futexes.get(_key(thread, address, is_private), ())
    asleep = [waiter for waiter in waiters if not waiter.is_woken]
    for waiter in asleep[:most] if is_private else asleep:
        waiter.is_woken = True
        waiter.thread.wake()
    return min(len(asleep), most)


def _wait(thread: Thread, key: Hashable, nanoseconds: int | None) -> int:
    futexes, waiter = thread.tree.futexes, _Waiter(thread)
    futexes.setdefault(key, []).append(waiter)
    if nanoseconds is not None and nanoseconds <= 0:
        thread.idle()
    try:
        deadline = thread.machine.deadline(nanoseconds)
        is_woken = thread.wait(lambda: waiter.is_woken, (), deadline, may_restart=deadline is None)
        return 0 if is_woken else -errno.ETIMEDOUT
    finally:
        futexes[key].remove(waiter)
        if not futexes[key]:
            del futexes[key]


@answers("futex")
def futex(
    thread: Thread, address: int, operation: Int, value: Int, timeout: int, other: int, last: Int
) -> int:
    is_private, command = bool(operation & _IS_PRIVATE), operation & ~(_IS_PRIVATE | _BY_WALL_CLOCK)
    if command in (_WAIT, _WAIT_FOR_BITS):
        if thread.memory.unpack("i", address)[0] != value:
            thread.idle()
            return -errno.EAGAIN
        length = read_time(thread, timeout)
        if length is not None and command == _WAIT_FOR_BITS:
            length -= now(thread, WALL if operation & _BY_WALL_CLOCK else MONOTONIC)
        return _wait(thread, _key(thread, address, is_private), length)
    if command in (_WAKE, _WAKE_BITS):
        if woken := wake(thread, address, max(value, 1) if command == _WAKE else _ALL, is_private):
            thread.offer_preemption("futex")
            if thread.calls_since_blocking > _CALLS_OF_A_BUSY_THREAD:
                thread.give_way()  # Or it would take the lock back each time, and starve the other.
        return min(woken, max(value, 1))
    if command in (_REQUEUE, _COMPARE_AND_REQUEUE):  # Those who would be moved are woken instead.
        if command == _COMPARE_AND_REQUEUE and thread.memory.unpack("i", address)[0] != last:
            return -errno.EAGAIN
        return wake(thread, address, _ALL, is_private)
    return -errno.ENOSYS
