"""Puts a child process back as it was at a mark: its memory, mappings, registers and descriptors.

The result is what a new fork would be, but for its process id. If anything else that Linux keeps
for it has changed, it is not rewound.
"""

from __future__ import annotations

import errno
import mmap
import os
import re
import signal
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from worldline.hosts.copies.page_watch import PageWatch
from worldline.hosts.copies.saved_pages import SavedPages
from worldline.hosts.copies.spans import Span, without
from worldline.hosts.native.tracee import FORKED, TO_NEXT_CALL, Gone, Tracee, signed
from worldline.hosts.native.x86_64 import NUMBER, NUMBERS, RESULT, Registers

_SAME_PARENT, _FIXED, _LAST_DESCRIPTOR = 0x8000, 0x10, (1 << 32) - 1
_NEW_MEMORY = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON | _FIXED, -1, 0)
_STATUS = re.compile(
    rb"\n((?:Name|Umask|[UG]id|Groups|Threads|Sig[PIC]|ShdPnd|Cap|NoNew|Seccomp|Cpus_allowed:).*)"
)
# Lines of /proc/PID/maps: memory of its own that it can read, and memory that an allocator took.
_PRIVATE = re.compile(rb"\S+ r..p \S+ \S+ \S+ *+(?!\[v)")
_ALLOCATED = re.compile(rb"\S+ rw-p \S+ 00:00 0 *+(?!\[stack)")


class Mark:
    def __init__(self, pid: int, watch: int) -> None:
        """Mark a child at its next `recvmsg`. `watch` is from `page_watch.open_own`, in it."""
        self._pid = pid
        with ExitStack() as self._cleanup:
            self._cleanup.callback(os.close, watch)
            self._files = {name: self._open(name) for name in ("maps", "status", "limits")}
            tracee = _stop(pid)
            _run_to_receive(tracee)
            try:
                self._take(tracee, watch)
            finally:
                tracee.repeat()
                tracee.detach()
            self._cleanup = self._cleanup.pop_all()

    def _open(self, name: str) -> int:
        descriptor = os.open(f"/proc/{self._pid}/{name}", os.O_RDONLY)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _take(self, tracee: Tracee, watch: int) -> None:
        self._registers = Registers.from_buffer_copy(tracee.registers)
        self._vector_registers = tracee.vector_registers()
        self._blocked_signals = tracee.blocked_signals()
        self._break = tracee.call("brk", 0)
        self._settings, self._descriptors = self._read_settings(), self._read_descriptors()
        self._mappings = self._read_mappings()
        self._saved = SavedPages(self._freeze(tracee))
        self._cleanup.callback(self._saved.close)
        spans = _spans(filter(_PRIVATE.match, self._mappings))
        self._watch = PageWatch(watch, self._open("pagemap"), spans)

    def _freeze(self, tracee: Tracee) -> int:
        """Fork it. The fork never runs, so it keeps each page as it is now."""
        if tracee.proceed(tracee.begin("clone", _SAME_PARENT | signal.SIGCHLD, 0)) != FORKED:
            raise OSError(errno.EAGAIN, "cannot start another process")
        frozen = Tracee(tracee.message())
        self._cleanup.callback(frozen.reap)
        self._cleanup.callback(os.kill, frozen.pid, signal.SIGKILL)
        tracee.proceed(1)
        frozen.wait()
        frozen.load()
        frozen.call("close_range", 0, _LAST_DESCRIPTOR, 0)  # Or else its channels would never end.
        return frozen.pid

    def rewind(self) -> bool:
        """If it returns False, the child must not run again."""
        with suppress(OSError, Gone):
            tracee = _stop(self._pid)
            tracee.registers = Registers.from_buffer_copy(self._registers)
            if self._read_settings() != self._settings:
                return False
            if not (self._put_descriptors_back(tracee) and self._put_mappings_back(tracee)):
                return False
            self._saved.put_back(self._pid, self._watch.changed())
            tracee.set_vector_registers(self._vector_registers)
            tracee.block_signals(self._blocked_signals)
            tracee.repeat()
            tracee.detach()
            return True
        return False

    def close(self) -> None:
        self._cleanup.close()

    def _read(self, name: str) -> bytes:
        data = b""
        while more := os.pread(self._files[name], 1 << 16, len(data)):
            data += more
        return data

    def _read_settings(self) -> object:
        """What a rewind would leave as it is."""
        folder = os.stat(f"/proc/{self._pid}/cwd")
        priority, group = os.getpriority(os.PRIO_PROCESS, self._pid), os.getpgid(self._pid)
        status = _STATUS.findall(b"\n" + self._read("status"))
        return status, self._read("limits"), folder.st_dev, folder.st_ino, priority, group

    def _read_descriptors(self) -> set[tuple[int, str]]:
        folder = f"/proc/{self._pid}/fd"
        return {(int(name), os.readlink(f"{folder}/{name}")) for name in os.listdir(folder)}

    def _put_descriptors_back(self, tracee: Tracee) -> bool:
        now = self._read_descriptors()
        for descriptor, _ in now - self._descriptors:
            tracee.call("close", descriptor)
        return now >= self._descriptors

    def _read_mappings(self) -> set[bytes]:
        return set(self._read("maps").splitlines())

    def _put_mappings_back(self, tracee: Tracee) -> bool:
        if tracee.call("brk", self._break) != self._break:
            return False
        now = self._read_mappings()
        new, gone = (
            [line for line in lines if not line.endswith(b"[stack]")]  # It only grows.
            for lines in (now - self._mappings, self._mappings - now)
        )
        if not all(map(_ALLOCATED.match, (*new, *gone))):
            return False
        for start, end in without(_spans(new), _spans(gone)):
            tracee.call("munmap", start, end - start)
        for start, end in without(_spans(gone), _spans(new)):
            tracee.call("mmap", start, end - start, *_NEW_MEMORY)
        return True


def _spans(mappings: Iterable[bytes]) -> list[Span]:
    ends = (line.partition(b" ")[0].split(b"-") for line in mappings)
    return sorted([(int(start, 16), int(end, 16)) for start, end in ends])


def _stop(pid: int) -> Tracee:
    tracee = Tracee.seize(pid)
    tracee.interrupt()
    tracee.wait()
    return tracee


def _run_to_receive(tracee: Tracee) -> None:
    while not tracee.is_before_call:
        tracee.run(TO_NEXT_CALL)
        tracee.load()
        call, result = tracee.registers[NUMBER], signed(tracee.registers[RESULT])
        tracee.is_before_call = (call, result) == (NUMBERS["recvmsg"], -errno.ENOSYS)
