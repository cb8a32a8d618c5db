"""The table of handlers, by the number of the call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TypeVar

from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.tracee import signed
from worldline.hosts.native.x86_64 import ARGUMENTS, NUMBERS

Int = int  # An argument with this annotation is C's `int`, and one with `Long` has a sign too.
Long = int
Handler = TypeVar("Handler", bound=Callable[..., int | None])

HANDLERS: dict[int, Callable[[Thread], int | None]] = {}


def _as_int(word: int) -> int:
    return ((word & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


_READERS: dict[str, Callable[[int], int]] = {"Int": _as_int, "Long": signed, "int": int}


def answers(*names: str) -> Callable[[Handler], Handler]:
    """Make a function the handler of these calls. A parameter with a default is no argument."""

    def register(handler: Handler) -> Handler:
        parameters = [*inspect.signature(handler).parameters.values()][1:]
        readers = [_READERS[p.annotation] for p in parameters if p.default is p.empty]
        plan = [*zip(readers, ARGUMENTS, strict=False)]

        def answer(thread: Thread) -> int | None:
            registers = thread.tracee.registers
            return handler(thread, *[read(registers[position]) for read, position in plan])

        HANDLERS.update(dict.fromkeys([NUMBERS[name] for name in names], answer))
        return handler

    return register
