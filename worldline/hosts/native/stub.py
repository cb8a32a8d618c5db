"""The supervisor's own pages in a process, through which a thread makes calls on its behalf."""

from __future__ import annotations

import errno
import mmap
import os
from collections.abc import Sequence

from worldline.hosts.native import vdso
from worldline.hosts.native.tracee import CLONED, FORKED, TRAPPED, Tracee
from worldline.hosts.native.x86_64 import (
    INSTRUCTION,
    LISTED_CALL,
    NEXT_CALL,
    NUMBER,
    NUMBERS,
    STACK,
    STUB,
    STUB_CODE,
    SYSCALL,
    Registers,
)
from worldline.kernel.tcp.endpoint import error

# A call's name and its arguments. Bytes are passed by address, and a bytearray is then read back.
Call = tuple[str, *tuple[int | bytes | bytearray, ...]]

_PAGE = 4_096
_PATHS, _LIST, _BUFFERS, VDSO, _END = (STUB + page * _PAGE for page in (1, 3, 4, 5, 6))
_VDSO_IMAGE = vdso.image(VDSO, _END)
_CALLS_IN_LIST = 64  # Each may have 64 bytes of buffers.
_NO_MORE_CALLS = LISTED_CALL.pack(*[-1] * 7)
_MAP_FIXED_IF_FREE = 0x100000


def install(tracee: Tracee) -> None:
    """The thread must be at a system call."""
    if not tracee.memory.has_stub:
        access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        kind = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_IF_FREE
        tracee.call("mmap", STUB, _END - STUB, access, kind, -1, 0)
        tracee.memory.write(STUB, STUB_CODE)
        tracee.memory.has_stub = True


def install_vdso(tracee: Tracee, page: vdso.ClockPage) -> None:
    """The thread must be at the first instruction of a program. It makes its calls from there."""
    memory, entry = tracee.memory, tracee.registers[INSTRUCTION]
    first = memory.read(entry, len(SYSCALL))
    memory.write(entry, SYSCALL)
    tracee.registers[INSTRUCTION] += len(SYSCALL)
    tracee.is_before_call = False
    descriptor = tracee.call("open", put_text(tracee, page.path), os.O_RDWR)
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED_IF_FREE
    tracee.call("mmap", _END, _PAGE, access, kind, descriptor, 0)
    tracee.call("close", descriptor)
    memory.write(VDSO, _VDSO_IMAGE)
    memory.write(entry, first)
    tracee.registers[INSTRUCTION] = entry
    tracee.store()


def put_text(tracee: Tracee, text: str, slot: int = 0) -> int:
    """Copy a path into the thread's memory for a real call, and give the address."""
    if len(data := os.fsencode(text) + b"\0") > _PAGE:
        raise error(errno.ENAMETOOLONG)
    install(tracee)
    tracee.memory.write(address := _PATHS + _PAGE * slot, data)
    return address


def begin_calls(tracee: Tracee, calls: Sequence[Call]) -> list[tuple[int, bytearray]]:
    """Have the thread make these calls when it next runs. Gives each bytearray with its address."""
    install(tracee)
    listed, buffers, outputs = bytearray(), bytearray(), []
    for name, *arguments in calls:
        words = [0] * 6
        for position, argument in enumerate(arguments):
            words[position] = argument if isinstance(argument, int) else _BUFFERS + len(buffers)
            buffers += b"" if isinstance(argument, int) else argument
            if isinstance(argument, bytearray):
                outputs.append((words[position], argument))
        listed += LISTED_CALL.pack(NUMBERS[name], *words)
    tracee.memory.write(_LIST, bytes((listed + _NO_MORE_CALLS).ljust(_PAGE, b"\0") + buffers))
    registers = Registers.from_buffer_copy(tracee.registers)
    registers[INSTRUCTION], registers[NEXT_CALL], registers[NUMBER] = STUB, _LIST, -1
    registers[STACK] = 0  # Linux refuses to change the stack for signals of a thread that is on it.
    tracee.store(registers)
    return outputs


def make_calls(tracee: Tracee, calls: Sequence[Call]) -> list[int]:
    """Give each call's result. The thread is then just before the call in its `registers`."""
    results: list[int] = []
    for first in range(0, len(calls), _CALLS_IN_LIST):
        outputs = begin_calls(tracee, some := calls[first : first + _CALLS_IN_LIST])
        while (reason := tracee.run(is_real_call=True)) != TRAPPED:
            if reason in (FORKED, CLONED):
                Tracee(tracee.message(), tracee.memory).wait()
        listed = tracee.memory.read(_LIST, len(some) * LISTED_CALL.size)
        results += [result for result, *_ in LISTED_CALL.iter_unpack(listed)]
        for address, output in outputs:
            output[:] = tracee.memory.read(address, len(output))
    tracee.store()
    tracee.is_before_call = True
    return results


def checked(result: int) -> int:
    if result < 0:
        raise error(-result)
    return result
