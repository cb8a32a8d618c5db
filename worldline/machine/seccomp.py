"""Builds filters on system calls, as classic BPF programs. See seccomp(2) and `linux/filter.h`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence

from worldline.machine.landlock import forgo_privileges

ALLOW, TRAP, FAIL = 0x7FFF0000, 0x00030000, 0x00050000  # FAIL takes an errno in its low bits.
X86_64, AARCH64 = 0xC000003E, 0xC00000B7  # AUDIT_ARCH
NUMBER, ARCHITECTURE, ADDRESS = 0, 4, 8  # Offsets in `struct seccomp_data`.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_SET_SECCOMP, _FILTER = 22, 2

Program = list[tuple[int, int, int, int]]  # A code, how far to jump if true and if false, a value.


def argument(position: int) -> int:
    """The offset of the low half of a call's argument."""
    return 16 + 8 * position


def answer(action: int) -> Program:
    return [(_RETURN, 0, 0, action)]


def when(offset: int, values: Sequence[int], then: Program) -> Program:
    """Run `then` if the word at `offset` is one of `values`."""
    tests = [
        (_IF_EQUAL, len(values) - position, 0 if position < len(values) else len(then), value)
        for position, value in enumerate(values, 1)
    ]
    return [(_LOAD, 0, 0, offset), *tests, *then] if values else []


def when_any_bit(offset: int, bits: int, then: Program) -> Program:
    return [(_LOAD, 0, 0, offset), (_IF_ANY_BIT, 0, len(then), bits), *then]


class Filter(ctypes.Structure):
    """A program as Linux takes it: `struct sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("steps", ctypes.c_char_p))

    def __init__(self, program: Program) -> None:
        super().__init__(len(program), b"".join(struct.pack("HBBI", *step) for step in program))


def install(architecture: int, rules: Program) -> bool:
    """Add a filter for this thread and its children, permanently. False if the kernel has none."""
    return load([*when(ARCHITECTURE, [architecture], rules), *answer(ALLOW)])


def load(program: Program) -> bool:
    header = ctypes.byref(Filter(program))
    forgo_privileges()
    zero = ctypes.c_ulong(0)
    status: int = ctypes.CDLL(None).prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), header, zero, zero)
    return status == 0
