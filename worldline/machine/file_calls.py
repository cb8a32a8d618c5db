"""Checks the changes to files that any code makes, C included, by trapping its system calls.

Landlock refuses a change in silence, and allows one to a file's mode or times. So a seccomp filter
turns each such call into SIGSYS. The handler checks it, and makes it again with a mark that the
filter lets through. The numbers and layouts are those of Linux on x86-64.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import logging
import os
import signal
import sys
from contextlib import suppress

from worldline.machine import c_randomness, confinement, seccomp
from worldline.machine.ambient import outside, state
from worldline.machine.confinement import Act, Attempt
from worldline.machine.file_status import own_umask
from worldline.machine.seccomp import ALLOW, FAIL, NUMBER, TRAP, answer, argument, when

CHANGING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
WRITE, MAKE, REMOVE, ALTER = Act.WRITE, Act.MAKE, Act.REMOVE, Act.ALTER

# For each call: what it does to a path, the path's position, and that of the folder's descriptor.
# With no path, it changes the file of that descriptor.
_CALLS: dict[int, list[tuple[Act, int | None, int | None]]] = {
    **{number: [(WRITE, 0, None)] for number in (2, 76, 85)},  # open, truncate, creat
    **{number: [(WRITE, 0, None)] for number in (90, 92, 132, 235)},  # chmod, chown, utime(s)
    **{number: [(WRITE, 0, None)] for number in (188, 197)},  # setxattr, removexattr
    **{number: [(ALTER, 0, None)] for number in (94, 189, 198)},  # lchown, and their l- twins
    **{number: [(WRITE, None, 0)] for number in (91, 93, 190, 199)},  # The same, by descriptor
    **{number: [(WRITE, 1, 0)] for number in (257, 261, 268)},  # openat, futimesat, fchmodat
    **{number: [(WRITE, 1, 0)] for number in (260, 280, 452)},  # fchownat, utimensat, fchmodat2
    **{number: [(MAKE, 0, None)] for number in (83, 133)},  # mkdir, mknod
    **{number: [(MAKE, 1, 0)] for number in (258, 259)},  # mkdirat, mknodat
    **{number: [(REMOVE, 0, None)] for number in (84, 87)},  # rmdir, unlink
    263: [(REMOVE, 1, 0)],  # unlinkat
    82: [(REMOVE, 0, None), (ALTER, 1, None)],  # rename
    **{number: [(REMOVE, 1, 0), (ALTER, 3, 2)] for number in (264, 316)},  # renameat, renameat2
    86: [(ALTER, 0, None), (MAKE, 1, None)],  # link
    265: [(WRITE, 1, 0), (ALTER, 1, 0), (MAKE, 3, 2)],  # linkat
    88: [(MAKE, 1, None)],  # symlink
    266: [(MAKE, 2, 1)],  # symlinkat
}
_OPEN_FLAGS = {2: 1, 257: 2}  # The position of the flags of open and openat,
_LINK_FLAGS = {260: 4, 280: 3, 452: 3}  # and of those that may say not to follow a last link.
_NO_FOLLOW = 0x100
# write, pwrite, writev, sendfile, ftruncate, fallocate and pwritev, which take a descriptor first.
_WRITES = (1, 18, 20, 40, 77, 285, 296)
# openat2, io_uring_setup, setxattrat and removexattrat are new, so their callers have a fallback.
_REFUSED = (437, 425, 463, 466)
_MAX_OPEN_FILES = 100  # A filter's jumps are short.
_MARK = 0x574C4F4B  # Passed as a sixth argument, which none of these calls has.
_ARGUMENT_WORDS, _RESULT_WORD = (13, 14, 17, 7, 5), 18  # rdi, rsi, rdx, r10, r8; and rax.
_WITH_INFO, _NO_DEFER = 0x4, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)
_syscall = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_long] * 7, use_errno=True)(("syscall", _libc))
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_are_trapped = _are_missed = False
_earlier = _Action()  # What handles a SIGSYS that another filter raised.


def are_trapped() -> bool:
    return _are_trapped


def are_missed() -> bool:
    """Whether code in C can run in this process, and its calls cannot be trapped."""
    return _are_missed


def trap() -> None:
    """Trap the calls in this thread and its children, permanently, if this machine can."""
    global _are_trapped, _are_missed
    _are_missed = not _are_trapped
    if _are_trapped or (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        return
    rules = when(argument(5), [_MARK], answer(ALLOW))
    for number, position in _OPEN_FLAGS.items():
        is_change = seccomp.when_any_bit(argument(position), CHANGING_FLAGS, answer(TRAP))
        rules += when(NUMBER, [number], [*is_change, *answer(ALLOW)])
    rules += when(NUMBER, [*_CALLS], answer(TRAP))
    rules += when(NUMBER, _REFUSED, answer(FAIL | errno.ENOSYS))
    if already_open := _open_for_writing():
        rules += when(NUMBER, _WRITES, when(argument(0), already_open, answer(TRAP)))
    _are_trapped = seccomp.install(seccomp.X86_64, rules)
    _are_missed = not _are_trapped
    handle_traps()


def handle_traps() -> None:
    """Install the handler. Call this again after anything else has taken SIGSYS."""
    if _are_trapped:
        action = _Action(_handler, flags=_WITH_INFO | _NO_DEFER)
        _libc.sigaction(signal.SIGSYS, ctypes.byref(action), ctypes.byref(_earlier))


def _open_for_writing() -> list[int]:
    """The descriptors of real files that are already open for writing, other than logs."""
    handlers = (reference() for reference in vars(logging)["_handlerList"])
    logs = [h.stream for h in handlers if isinstance(h, logging.FileHandler) and h.stream]
    spared = {log.fileno() for log in logs if not log.closed}
    found = []
    for descriptor in set(confinement.descriptors()) - spared:
        with suppress(OSError):
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_writable and confinement.changed_path(Attempt(WRITE, descriptor)):
                found.append(descriptor)
    return sorted(found)[:_MAX_OPEN_FILES]


def _attempts(number: int, arguments: list[int]) -> list[Attempt]:
    found = []
    for act, path_at, folder_at in _CALLS.get(number, [(WRITE, None, 0)]):
        folder = None if folder_at is None else ctypes.c_int(arguments[folder_at]).value
        address = 0 if path_at is None else arguments[path_at]
        path = ctypes.string_at(address) if address else b""
        if number in _LINK_FLAGS and arguments[_LINK_FLAGS[number]] & _NO_FOLLOW:
            act = ALTER
        found.append(Attempt(act, path if path or folder is None else folder, folder))
    return found


def _on_trap(signal_number: int, info: int, context: int) -> None:
    number = ctypes.c_int.from_address(info + 24).value  # si_syscall
    if number not in _CALLS and number not in (*_WRITES, c_randomness.GETRANDOM):
        _libc.sigaction(signal.SIGSYS, ctypes.byref(_earlier), None)
        with outside():
            return signal.raise_signal(signal.SIGSYS)
    words = (ctypes.c_long * (_RESULT_WORD + 1)).from_address(context)  # Of a `ucontext_t`.
    arguments = [words[position] for position in _ARGUMENT_WORDS]
    if number == c_randomness.GETRANDOM:
        words[_RESULT_WORD] = c_randomness.fill(*arguments[:2])
        return None
    words[_RESULT_WORD] = -errno.EACCES
    with suppress(OSError):
        if confinement.is_confined():
            confinement.check(*_attempts(number, arguments))
        with own_umask():
            result = _syscall(number, *arguments, _MARK)
        words[_RESULT_WORD] = -ctypes.get_errno() if result == -1 else result
        tracker = state.thread and state.thread.process.tracker
        if tracker and number in _OPEN_FLAGS and result >= 0:
            tracker.watch(result)


_handler = _Handler(_on_trap)
