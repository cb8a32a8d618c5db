"""Starts a program confined and traced, with nothing of the real machine's chance in it."""

from __future__ import annotations

import ctypes
import mmap
import os
import resource
import signal
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from random import Random

from worldline.hosts.children import fix_addresses
from worldline.hosts.native.memory import Memory
from worldline.hosts.native.stub import VDSO, install_vdso
from worldline.hosts.native.system_files import USER_ID
from worldline.hosts.native.tracee import EXECUTED, TRAPPED, Gone, Tracee
from worldline.hosts.native.vdso import ClockPage
from worldline.hosts.native.x86_64 import (
    AFTER_LISTED_CALL,
    AUDIT_ARCH,
    NUMBERS,
    STACK,
    code_to_call,
)
from worldline.machine import landlock, seccomp
from worldline.machine.seccomp import ADDRESS, ALLOW, ARCHITECTURE, NUMBER, answer, argument, when
from worldline.model.errors import InputError

_TRACE, _KILL = 0x7FF00000, 0x80000000
_SET_COUNTER, _TRAP_COUNTER = 26, 2
_SET_SECURE_BITS, _ROOT_IS_ORDINARY = 28, 0b11
_CAPABILITIES_VERSION = 0x20080522
_AT_IDS, _AT_RANDOM, _AT_VDSO = range(11, 15), 25, 33
_ADVICE_ON_FORKS = (mmap.MADV_DONTFORK, 18)  # The second is MADV_WIPEONFORK.
_STACK_BYTES, _MAX_DESCRIPTORS = 8 << 20, 16_384

_libc = ctypes.CDLL(None, use_errno=True)


def start(
    words: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    writable: Sequence[str],
    untrapped: Collection[str],
) -> Tracee:
    """Gives the program's first thread, stopped before its first instruction."""

    def execute() -> None:
        os.chdir(cwd)
        os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        _confine(writable, untrapped)
        os.execve(words[0], list(words), env)

    tracee = _traced(execute, EXECUTED, words[0])
    tracee.memory = Memory(tracee.pid)
    tracee.proceed(1)
    tracee.load()
    return tracee


def start_function(function: Callable[[], object], untrapped: Collection[str]) -> Tracee:
    """As `start`, for a fork of this interpreter that calls a function. It may write any file."""

    def call() -> None:
        _confine(["/"], [*untrapped, "rseq"])  # glibc has begun to use that, and cannot stop.
        os.getppid()
        function()
        os._exit(0)

    tracee = _traced(call, TRAPPED, "a function")
    vdso = ctypes.CDLL("linux-vdso.so.1")
    for name in ("clock_gettime", "gettimeofday", "time", "getrandom"):
        if (entry := getattr(vdso, f"__vdso_{name}", None)) is not None:
            tracee.memory.write(ctypes.cast(entry, ctypes.c_void_p).value or 0, code_to_call(name))
    return tracee


def _traced(work: Callable[[], None], until: int, name: str) -> Tracee:
    """Do the work in a child, up to a stop with this reason."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(writer)
            if os.read(reader, 1):
                work()
        except OSError as error:
            os._exit(error.errno or 1)
        finally:
            os._exit(1)
    os.close(reader)
    try:
        tracee = Tracee.seize(pid, Memory(pid))
        os.write(writer, b".")
    except OSError as error:
        raise InputError(
            f"this machine does not let a process trace its child ({error.strerror}), so it cannot "
            "run a native program. `worldline doctor` says what to allow."
        ) from None
    finally:
        os.close(writer)
    try:
        reason = tracee.wait()
        while reason != until:
            is_fault = reason == signal.SIGSEGV and not tracee.answer_counter(
                0
            )  # As by a profiler.
            reason = tracee.run(number=signal.SIGSEGV if is_fault else 0)
    except Gone as gone:
        why = os.strerror(os.WEXITSTATUS(gone.args[0]))
        raise InputError(f"{name} cannot be started: {why}. Check the command line.") from None
    return tracee


def _confine(writable: Sequence[str], untrapped: Collection[str]) -> None:
    os.umask(0o022)
    # Its output is never written to this pipe. A program that saw /dev/null might print nothing.
    null, (_, output) = os.open(os.devnull, os.O_RDWR), os.pipe()
    for descriptor, file in enumerate((null, output, output)):
        os.dup2(file, descriptor)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _limit(resource.RLIMIT_STACK, _STACK_BYTES)  # It decides where memory is mapped.
    _limit(resource.RLIMIT_NOFILE, _MAX_DESCRIPTORS)
    _limit(resource.RLIMIT_CORE, 0)
    fix_addresses()
    landlock.restrict_writes(writable)
    landlock.forgo_privileges()
    # If an exec could give root its capabilities back, Linux would turn random addresses on again.
    if os.geteuid() or not _libc.prctl(_SET_SECURE_BITS, ctypes.c_ulong(_ROOT_IS_ORDINARY)):
        _libc.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
    _libc.prctl(_SET_COUNTER, ctypes.c_ulong(_TRAP_COUNTER))
    if not seccomp.load(_filter(untrapped)):
        raise OSError(ctypes.get_errno(), "no filter")


def _limit(what: int, most: int) -> None:
    with suppress(ValueError):  # The machine allows less.
        resource.setrlimit(what, (most, most))


def _filter(untrapped: Collection[str]) -> seccomp.Program:
    """Every call stops the thread, but for these, the stub's own, and most of those on memory."""
    high, low = divmod(AFTER_LISTED_CALL, 1 << 32)
    rules = when(NUMBER, [NUMBERS[name] for name in untrapped], answer(ALLOW))
    rules += when(ADDRESS + 4, [high], when(ADDRESS, [low], answer(ALLOW)))
    if_shared = seccomp.when_any_bit(argument(3), mmap.MAP_SHARED, answer(_TRACE))
    rules += when(NUMBER, [NUMBERS["mmap"]], if_shared + answer(ALLOW))
    if_on_forks = when(argument(2), _ADVICE_ON_FORKS, answer(_TRACE))
    rules += when(NUMBER, [NUMBERS["madvise"]], if_on_forks + answer(ALLOW))
    return when(ARCHITECTURE, [AUDIT_ARCH], rules + answer(_TRACE)) + answer(_KILL)


def prepare(tracee: Tracee, random: Random, page: ClockPage) -> None:
    """After an exec: replace the vDSO, which reads the real clock, and seed its entropy."""
    install_vdso(tracee, page)
    memory, address = tracee.memory, tracee.registers[STACK] + 8
    for _ in ("arguments", "environment"):
        while memory.unpack("Q", address)[0]:
            address += 8
        address += 8
    while (pair := memory.unpack("QQ", address))[0]:
        if pair[0] == _AT_VDSO:
            memory.pack("Q", address + 8, VDSO)
        elif pair[0] == _AT_RANDOM:
            memory.write(pair[1], random.randbytes(16))
        elif pair[0] in _AT_IDS:
            memory.pack("Q", address + 8, USER_ID)
        address += 16
