"""What a process prints or logs. It is kept with its world, and never reaches the terminal."""

from __future__ import annotations

import io
import logging
import sys
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change


class _Bytes(io.RawIOBase):
    def __init__(self, text: Capture) -> None:
        self._text = text

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._text.write(bytes(data).decode(errors="replace"))
        return len(data)


class Capture(io.TextIOBase):
    """Stands in for stdout or stderr. Outside a process it writes to the real one."""

    encoding, errors = "utf-8", "strict"

    def __init__(self, name: str) -> None:
        self._name = name
        self.real: Any = getattr(sys, name)
        self.buffer = _Bytes(self)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if state.thread is None:
            return int(self.real.write(text))
        state.thread.process.write(text + "")  # Bytes are refused, as by any text stream.
        return len(text)

    def flush(self) -> None:
        if state.thread is None and not self.real.closed:
            self.real.flush()

    def fileno(self) -> int:
        return int(self.real.fileno())

    def reconfigure(self, **settings: Any) -> None:
        pass

    def close(self) -> None:
        pass

    def apply(self) -> None:
        if getattr(sys, self._name) is not self:
            self.real = getattr(sys, self._name)
        setattr(sys, self._name, self)

    def undo(self) -> None:
        setattr(sys, self._name, self.real)


def changes() -> list[Change]:
    out, err, real_emit = Capture("stdout"), Capture("stderr"), logging.StreamHandler.emit

    def emit(handler: Any, record: logging.LogRecord) -> None:
        """A handler that was made before the world holds the real stream."""
        terminals = (out.real, err.real, sys.__stdout__, sys.__stderr__)
        if state.thread is None or not any(handler.stream is stream for stream in terminals):
            return real_emit(handler, record)
        err.write(handler.format(record) + handler.terminator)

    return [out, err, Attributes(logging.StreamHandler, emit=emit)]
