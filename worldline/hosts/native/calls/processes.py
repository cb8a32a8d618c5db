"""Making processes and threads, running programs, exiting and waiting."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from greenlet import GreenletExit

from worldline.hosts.native import launch
from worldline.hosts.native.calls import futexes
from worldline.hosts.native.calls.paths import AT_CWD, real_path
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.memory import Memory
from worldline.hosts.native.stub import put_text
from worldline.hosts.native.tasks import Process, Thread
from worldline.hosts.native.tracee import VFORKED, Tracee
from worldline.kernel.tcp.endpoint import error

_SHARES_MEMORY, _SHARES_FILES, _GIVES_DESCRIPTOR, _WAITS, _IS_THREAD = (
    1 << bit for bit in (8, 10, 12, 14, 16)
)
_TELLS_PARENT, _CLEARS_AT_EXIT, _IS_UNTRACED, _TELLS_CHILD = (1 << bit for bit in (20, 21, 23, 24))
_NEW_NAMESPACES = 0x7E020000
_ANY_CHILD = 0x40000000  # __WALL
_BY_PID, _BY_GROUP = 1, 2


@answers("clone")
def clone(thread: Thread, flags: int, stack: int, parent_word: int, child_word: int) -> int:
    if flags & (_NEW_NAMESPACES | _IS_UNTRACED):
        return -errno.EPERM
    if flags & _GIVES_DESCRIPTOR or bool(flags & _SHARES_FILES) != bool(flags & _IS_THREAD):
        return -errno.EINVAL
    tracee, parent = thread.tracee, thread.process
    reason, real_id = tracee.spawn(), tracee.message()
    memory = tracee.memory if flags & _SHARES_MEMORY else Memory(real_id, tracee.memory.has_stub)
    (new := Tracee(real_id, memory)).wait()
    process = parent if flags & _IS_THREAD else Process(thread.tree, real_id, parent)
    child = Thread(process, new)
    if flags & _TELLS_PARENT:
        thread.memory.pack("i", parent_word, child.tid)
    if flags & _TELLS_CHILD:
        memory.pack("i", child_word, child.tid)
    if flags & _CLEARS_AT_EXIT:
        child.cleared_at_exit = child_word
    if reason == VFORKED:  # Linux holds the parent until the child no longer uses its memory.
        is_released = lambda: process.has_executed or process.status is not None  # noqa: E731
        thread.wait(is_released, [process.news], may_restart=None)
    tracee.proceed(1)
    thread.offer_preemption("clone")
    return child.tid


@answers("fork")
def fork(thread: Thread) -> int:
    return clone(thread, 0, 0, 0, 0)


@answers("vfork")
def vfork(thread: Thread) -> int:
    return clone(thread, _SHARES_MEMORY | _WAITS, 0, 0, 0)


@answers("execve")
def execve(thread: Thread, address: int) -> None:
    tracee, process = thread.tracee, thread.process
    path = thread.memory.text(address)
    real = real_path(thread, AT_CWD, path)
    os.stat(real)  # A shell tries each folder of its PATH, so most of these fail.
    tracee.execute(process.real_pid, address if real == path else put_text(tracee, real))
    launch.prepare(tracee, thread.machine.random, thread.tree.disk.clock_page)
    thread.tree.disk.opened.append(real)
    for other in [other for other in process.threads if other is not thread]:
        other.forget()
    thread.become_leader()
    left = set(map(int, os.listdir(f"/proc/{process.real_pid}/fd")))
    for descriptor in sorted(process.table.keys() - left):
        process.table.remove(descriptor)
    process.forget_program(os.path.basename(path))


@answers("exit_group")
def exit_group(thread: Thread, status: Int) -> None:
    thread.process.end((status & 0xFF) << 8)


@answers("exit")
def exit_thread(thread: Thread, status: Int) -> None:
    if len(thread.process.threads) == 1:
        exit_group(thread, status)
    if thread.tracee.pid == thread.process.real_pid:  # Linux would keep it until the others end.
        thread.memory.pack("i", thread.cleared_at_exit, 0)
    else:
        thread.tracee.leave()
    if thread.cleared_at_exit:
        futexes.wake(thread, thread.cleared_at_exit)
    thread.forget()
    raise GreenletExit


@answers("set_tid_address")
def set_tid_address(thread: Thread, address: int) -> int:
    thread.tracee.call()
    thread.cleared_at_exit = address
    return thread.tid


def _ended_child(thread: Thread, pid: int, options: int) -> Process | None:
    """`pid` selects children as for waitpid(2). None if none has ended and it is not to wait."""
    process = thread.process

    def selected() -> list[Process]:
        group = -pid or process.group
        return [
            c for c in process.children() if pid in (-1, c.pid) or (pid <= 0 and c.group == group)
        ]

    def ended() -> Process | None:
        if not (children := selected()):
            raise error(errno.ECHILD)
        return next((child for child in children if child.status is not None), None)

    if not options & os.WNOHANG:
        thread.wait(ended, [process.news])
    if (child := ended()) is None:
        thread.idle()
    elif not options & os.WNOWAIT:
        del thread.tree.processes[child.pid]
        with suppress(ChildProcessError):  # Copies of a parent and its child are not related.
            thread.tracee.call("wait4", child.real_pid, 0, _ANY_CHILD | os.WNOHANG, 0)
    return child


@answers("wait4")
def wait4(thread: Thread, pid: Int, address: int, options: Int, usage: int) -> int:
    if (child := _ended_child(thread, pid, options)) is None:
        return 0
    thread.memory.pack("i", address, child.status or 0)
    thread.memory.pack("144x", usage)
    return child.pid


@answers("waitid")
def waitid(thread: Thread, by: Int, number: Int, address: int, options: Int, usage: int) -> int:
    if by > _BY_GROUP:
        return -errno.EINVAL
    child = _ended_child(thread, {_BY_PID: number, _BY_GROUP: -number}.get(by, -1), options)
    thread.memory.pack(
        "128s", address, child.child_signal(child.status or 0).info() if child else b""
    )
    thread.memory.pack("144x", usage)
    return 0


# Ids


def _named(thread: Thread, pid: int) -> Process:
    if (process := thread.tree.processes.get(pid or thread.process.pid)) is None:
        raise error(errno.ESRCH)
    return process


@answers("getpid")
def getpid(thread: Thread) -> int:
    return thread.process.pid


@answers("gettid")
def gettid(thread: Thread) -> int:
    return thread.tid


@answers("getppid")
def getppid(thread: Thread) -> int:
    return thread.process.parent_id


@answers("getpgid")
def getpgid(thread: Thread, pid: Int) -> int:
    return _named(thread, pid).group


@answers("getpgrp")
def getpgrp(thread: Thread) -> int:
    return thread.process.group


@answers("setpgid")
def setpgid(thread: Thread, pid: Int, group: Int) -> int:
    process = _named(thread, pid)
    process.group = group or process.pid
    return 0


@answers("getsid")
def getsid(thread: Thread, pid: Int) -> int:
    return _named(thread, pid).session


@answers("setsid")
def setsid(thread: Thread) -> int:
    process = thread.process
    if process.group == process.pid:
        return -errno.EPERM
    process.group = process.session = process.pid
    return process.pid
