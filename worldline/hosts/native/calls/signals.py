"""Sending signals, and waiting for them. None reaches a process outside the command."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import POLLIN

from worldline.hosts.native import signals
from worldline.hosts.native.calls.clocks import read_time
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.descriptions import Description
from worldline.hosts.native.signals import Action, Signal, bit
from worldline.hosts.native.tasks import Interrupted, Process, Thread, Tree
from worldline.hosts.native.tracee import SIGNAL_INFO_BYTES
from worldline.kernel.tcp.endpoint import error


@answers("rt_sigaction")
def sigaction(thread: Thread, number: Int, address: int) -> None:
    if address and 0 < number <= signals.MAX_NUMBER and number not in signals.UNBLOCKABLE:
        process = thread.process
        process.actions[number] = Action(*thread.memory.unpack("QQ", address))
        if process.ignores(number):
            for pending in (process.pending, *(each.pending for each in process.threads)):
                pending[:] = [each for each in pending if each.number != number]


def _send(thread: Thread, sent: Signal, to: list[Process], target: Thread | None = None) -> int:
    if not 0 <= sent.number <= signals.MAX_NUMBER:
        return -errno.EINVAL
    if not to:
        return -errno.ESRCH
    if not sent.number:
        thread.idle()
    for process in sorted(to, key=lambda each: each is thread.process) if sent.number else ():
        process.send(sent, target)  # Its own comes last, since it may not outlive that.
    return 0


@answers("kill")
def kill(thread: Thread, pid: Int, number: Int) -> int:
    own, every = thread.process, thread.tree.processes.values()
    if pid == -1:
        to = [process for process in every if process is not own]
    else:
        to = [p for p in every if (p.pid == pid if pid > 0 else p.group == (-pid or own.group))]
    return _send(thread, Signal(number, signals.BY_PROCESS, own.pid), to)


@answers("tkill")
def tkill(thread: Thread, tid: Int, number: Int) -> int:
    target, sent = (
        thread.tree.threads.get(tid),
        Signal(number, signals.BY_THREAD, thread.process.pid),
    )
    return _send(thread, sent, [target.process] if target else [], target)


@answers("tgkill", "rt_tgsigqueueinfo")
def tgkill(thread: Thread, pid: Int, tid: Int, number: Int) -> int:
    return tkill(thread, tid, number)


@answers("rt_sigqueueinfo")
def sigqueue(thread: Thread, pid: Int, number: Int, address: int) -> int:
    code, value = thread.memory.unpack("8xi12xQ", address)
    to = [process for process in thread.tree.processes.values() if process.pid == pid]
    return _send(thread, Signal(number, code, thread.process.pid, value), to)


def _pending(thread: Thread) -> int:
    return sum({bit(each.number) for each in (*thread.pending, *thread.process.pending)})


@answers("rt_sigpending")
def sigpending(thread: Thread, address: int) -> int:
    thread.memory.pack("Q", address, _pending(thread))
    return 0


@contextmanager
def masked(thread: Thread, address: int) -> Iterator[None]:
    """Wait under another mask. If a signal comes, Linux puts the old one back after its handler."""
    if not address:
        yield
        return
    [thread.mask_in_call] = thread.memory.unpack("Q", address)
    try:
        yield
    except Interrupted:
        thread.raise_signal()
        thread.tracee.proceed(thread.tracee.begin("rt_sigsuspend", address, 8))
        raise error(errno.EINTR) from None
    finally:
        thread.mask_in_call = None


@answers("rt_sigsuspend")
def sigsuspend(thread: Thread, address: int) -> None:
    with masked(thread, address):
        pause(thread)


@answers("pause")
def pause(thread: Thread) -> None:
    thread.wait(bool, may_restart=False)


@answers("rt_sigtimedwait")
def sigtimedwait(thread: Thread, wanted: int, address: int, timeout: int) -> int:
    [mask], deadline = (
        thread.memory.unpack("Q", wanted),
        thread.machine.deadline(read_time(thread, timeout)),
    )
    thread.wait(lambda: _pending(thread) & mask, [thread.process.news], deadline, may_restart=False)
    if (taken := thread.take_signal(mask)) is None:
        thread.idle()
        return -errno.EAGAIN
    thread.memory.pack("128s", address, taken.info())
    return taken.number


class SignalFile(Description):
    """What signalfd(2) makes. It gives the signals of whichever thread reads it."""

    def __init__(self, tree: Tree, mask: int) -> None:
        super().__init__()
        self._tree, self.mask = tree, mask
        tree.any_signal.watchers.append(self)

    def poll(self) -> int:
        return POLLIN if _pending(self._tree.running) & self.mask else 0

    def read(self, size: int) -> bytes:
        if size < SIGNAL_INFO_BYTES:
            raise error(errno.EINVAL)
        if (taken := self._tree.running.take_signal(self.mask)) is None:
            raise error(errno.EAGAIN)
        return taken.file_info()

    def close(self) -> None:
        with suppress(ValueError):
            self._tree.any_signal.watchers.remove(self)


@answers("signalfd4")
def signalfd4(thread: Thread, descriptor: Int, address: int, size: int, flags: Int) -> int:
    [mask] = thread.memory.unpack("Q", address)
    if descriptor < 0:
        return thread.hold(SignalFile(thread.tree, mask), flags)
    thread.described(descriptor, SignalFile).mask = mask
    return descriptor


@answers("signalfd")
def signalfd(thread: Thread, descriptor: Int, address: int, size: int) -> int:
    return signalfd4(thread, descriptor, address, size, 0)
