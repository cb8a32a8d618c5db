"""What a program learns of its user and its machine: the same on every real one."""

from __future__ import annotations

import errno
import os

from worldline.hosts.native.calls.clocks import MONOTONIC, SECOND, now
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.system_files import MEMORY_BYTES, RELEASE, USER_ID
from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.x86_64 import MACHINE

_MAX_DRAW_BYTES = 1 << 25
_SET_PARENTS_DEATH, _GET_PARENTS_DEATH, _SET_DUMPABLE, _ADOPT_ORPHANS = 1, 2, 4, 36
# These options of `prctl` concern only the caller: its name, memory and privileges.
_OWN_BUSINESS = (3, 15, 16, 23, 29, 30, 38, 39, 41, 42, 0x53564D41)


@answers("getrandom")
def getrandom(thread: Thread, address: int, size: int) -> int:
    thread.memory.write(address, data := thread.machine.entropy(min(size, _MAX_DRAW_BYTES)))
    return len(data)


@answers("getuid", "geteuid", "getgid", "getegid")
def get_user(thread: Thread) -> int:
    return USER_ID


@answers("getresuid", "getresgid")
def get_users(thread: Thread, real: int, effective: int, saved: int) -> int:
    for address in (real, effective, saved):
        thread.memory.pack("I", address, USER_ID)
    return 0


@answers("setuid", "setgid", "setfsuid", "setfsgid")
def set_user(thread: Thread, user: Int, effective: Int = -1, saved: Int = -1) -> int:
    return 0 if {user, effective, saved} <= {USER_ID, -1} else -errno.EPERM


@answers("setreuid", "setregid")
def set_two_users(thread: Thread, real: Int, effective: Int) -> int:
    return set_user(thread, real, effective)


@answers("setresuid", "setresgid")
def set_three_users(thread: Thread, real: Int, effective: Int, saved: Int) -> int:
    return set_user(thread, real, effective, saved)


@answers("setgroups", "capset")
def needs_root(thread: Thread) -> int:
    return -errno.EPERM


@answers("getgroups", "setpriority", "sched_setaffinity", "sched_setparam", "sched_setscheduler")
@answers("sched_getscheduler", "sched_get_priority_max", "sched_get_priority_min", "personality")
@answers("ioprio_set", "ioprio_get")
def no_effect(thread: Thread) -> int:
    return 0


@answers("getpriority")
def getpriority(thread: Thread) -> int:
    return 20  # The kernel gives 20 less the nice value.


@answers("sched_getparam")
def sched_getparam(thread: Thread, pid: Int, address: int) -> int:
    thread.memory.pack("i", address, 0)
    return 0


@answers("capget")
def capget(thread: Thread, header: int, address: int) -> int:
    thread.memory.pack("12x", address)
    return 0


@answers("sched_getaffinity")
def sched_getaffinity(thread: Thread, pid: Int, size: int, address: int) -> int:
    """One thread runs at a time, so the machine has one processor."""
    thread.memory.pack("Q", address, 1)
    return 8


@answers("getcpu")
def getcpu(thread: Thread, processor: int, node: int) -> int:
    thread.memory.pack("I", processor, 0)
    thread.memory.pack("I", node, 0)
    return 0


@answers("uname")
def uname(thread: Thread, address: int) -> int:
    fields = ("Linux", thread.machine.name[:64], RELEASE, "#1 SMP", MACHINE, "(none)")
    thread.memory.pack("65s" * len(fields), address, *map(os.fsencode, fields))
    return 0


@answers("sysinfo")
def sysinfo(thread: Thread, address: int) -> int:
    uptime, free = now(thread, MONOTONIC) // SECOND, MEMORY_BYTES // 2
    thread.memory.pack("q24xQQ32xH22xI4x", address, uptime, MEMORY_BYTES, free, 1, 1)
    return 0


@answers("prlimit64")
def prlimit(thread: Thread, pid: Int) -> int | None:
    if not pid:
        return None
    if (process := thread.tree.processes.get(pid)) is None or process.status is not None:
        return -errno.ESRCH
    return thread.tracee.call(None, process.real_pid)


@answers("prctl")
def prctl(thread: Thread, option: Int, value: int) -> int | None:
    if option in _OWN_BUSINESS:
        return None
    if option == _SET_PARENTS_DEATH:
        thread.process.signal_at_parents_death = value
    elif option == _GET_PARENTS_DEATH:
        thread.memory.pack("i", value, thread.process.signal_at_parents_death)
    elif option not in (_SET_DUMPABLE, _ADOPT_ORPHANS):
        return -errno.EINVAL
    return 0
