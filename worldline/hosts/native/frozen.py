"""A process at rest, kept so that copies of it can be made.

It is a fork of the process, with one thread and no tracer, that waits until a pipe is closed. Each
copy is a fork of that, in which the other threads are made again.
"""

from __future__ import annotations

import fcntl
import os
import re
import signal
import struct
from pathlib import Path
from typing import NamedTuple

from worldline.hosts.native.memory import Memory
from worldline.hosts.native.real_files import FLOCK, PROCESS_LOCK, Lock, RealFile, state_of
from worldline.hosts.native.stub import Call, begin_calls, checked, make_calls, put_text
from worldline.hosts.native.tasks import Process, Thread
from worldline.hosts.native.tracee import Tracee
from worldline.hosts.native.x86_64 import STUB

_SAME_PARENT = 0x8000
_NEW_THREAD = 0x100 | 0x200 | 0x400 | 0x800 | 0x10000 | 0x40000  # All that threads share.
_SET_NAME, _GET_NAME, _ALLOW_TRACER = 15, 16, 0x59616D61
_ALL_SIGNALS = (1 << 64) - 1
_OWN_KILOBYTES = re.compile(r"RssAnon:\s+(\d+)")


class _ThreadState(NamedTuple):
    """What Linux keeps for a thread, besides its general registers."""

    vector_registers: bytes
    blocked_signals: int
    calls: list[Call]  # These set the rest.

    @classmethod
    def of(cls, thread: Thread) -> _ThreadState:
        stack, name, head, size = bytearray(24), bytearray(16), bytearray(8), bytearray(8)
        tracee = thread.tracee
        make_calls(
            tracee,
            [
                ("sigaltstack", 0, stack),
                ("prctl", _GET_NAME, name),
                ("get_robust_list", 0, head, size),
            ],
        )
        calls: list[Call] = [
            ("sigaltstack", bytes(stack), 0),
            ("prctl", _SET_NAME, bytes(name)),
            ("set_robust_list", *struct.unpack("qq", head + size)),
            ("set_tid_address", thread.cleared_at_exit),
        ]
        return cls(tracee.vector_registers(), tracee.blocked_signals(), calls)

    def put_on(self, tracee: Tracee) -> None:
        make_calls(tracee, self.calls)
        tracee.set_vector_registers(self.vector_registers)
        tracee.block_signals(self.blocked_signals)


class FrozenProcess:
    def __init__(self, process: Process, pipe: str) -> None:
        """It lasts while any process has `pipe` open to write. `process` is left as it was."""
        self._process, first = process, process.threads[0].tracee
        self._threads = [_ThreadState.of(thread) for thread in process.threads]
        self._file_calls: list[Call] = []
        self._held_locks: list[tuple[int, RealFile, list[Lock]]] = []
        for descriptor in map(int, os.listdir(f"/proc/{first.pid}/fd")):
            self._note_file(descriptor)
        status = Path(f"/proc/{first.pid}/status").read_text(errors="replace")
        self.size_bytes = sum(map(int, _OWN_KILOBYTES.findall(status))) << 10

        self._pid = checked(*make_calls(first, [("clone", signal.SIGCHLD)]))
        self._memory = Memory(self._pid, has_stub=True)
        frozen = Tracee(self._pid, self._memory)
        frozen.load()
        frozen.block_signals(_ALL_SIGNALS)
        # Under Yama, a tracer must descend from the one that is named. That leads this group.
        opening: list[Call] = [("open", put_text(frozen, pipe), os.O_RDONLY)]
        self._pipe = make_calls(frozen, [*opening, ("prctl", _ALLOW_TRACER, os.getpgrp())])[0]
        self._leave_waiting(frozen)
        checked(self._pipe)

    def _note_file(self, descriptor: int) -> None:
        """Copies share each open file with it, so each must find that as it is now."""
        state = state_of(self._process.real_pid, descriptor)
        self._file_calls += [
            ("lseek", descriptor, state.position, os.SEEK_SET),
            ("fcntl", descriptor, fcntl.F_SETFL, state.flags),
        ]
        self._file_calls += [
            ("fcntl", descriptor, fcntl.F_SETLK, lock.packed())
            for lock in state.locks
            if lock.kind == PROCESS_LOCK
        ]
        file = self._process.table.get(descriptor)
        if isinstance(file, RealFile) and file.lock_holder is not None:
            locks = state_of(os.getpid(), file.lock_holder).locks
            self._held_locks.append((descriptor, file, locks))

    def _leave_waiting(self, frozen: Tracee) -> None:
        begin_calls(frozen, [("read", self._pipe, bytes(1), 1), ("exit_group", 0)])
        frozen.detach()

    def let_go_of_locks(self) -> None:
        """In a fork of the supervisor, which shares them with the life that goes on."""
        for _, file, _ in self._held_locks:
            file.close()

    def thaw(self) -> None:
        """Make a copy, and have the supervisor's record of the process stand for that."""
        self._memory.read(STUB, 1)  # This fails if it has ended, and another may have its id.
        frozen = Tracee.seize(self._pid, self._memory)
        frozen.interrupt()
        frozen.wait()
        frozen.load()
        [pid] = make_calls(frozen, [("clone", _SAME_PARENT | signal.SIGCHLD)])
        self._leave_waiting(frozen)

        process, first = self._process, self._process.threads[0].tracee
        process.real_pid = first.pid = checked(pid)
        first.memory.move_to(pid)
        os.sched_setaffinity(pid, os.sched_getaffinity(0))
        others: list[Call] = [("clone", _NEW_THREAD)] * (len(self._threads) - 1)
        ids = make_calls(first, [*others, ("close", self._pipe), *self._file_calls])
        for thread, state, real_id in zip(
            process.threads, self._threads, [pid, *ids], strict=False
        ):
            thread.tracee.pid = checked(real_id)
            state.put_on(thread.tracee)
        self._take_locks()

    def _take_locks(self) -> None:
        for descriptor, file, locks in self._held_locks:
            holder = file.open_for_locks(self._process.threads[0].link_to(descriptor))
            for lock in locks:
                if lock.kind == FLOCK:
                    how = fcntl.LOCK_EX if lock.is_exclusive else fcntl.LOCK_SH
                    fcntl.flock(holder, how | fcntl.LOCK_NB)
                else:
                    fcntl.fcntl(holder, fcntl.F_OFD_SETLK, lock.packed())
