"""Sends what a process prints or logs to its console, and not to the terminal."""

from __future__ import annotations

import io
import logging
import sys
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.confinement import may_change
from worldline.machine.native import Attributes, Change


class _Bytes(io.RawIOBase):
    def __init__(self, text: Capture) -> None:
        self._text = text

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = bytes(data).decode(errors="replace")
        if not self._text.echoes:
            self._text.write(text)
            return len(data)
        if state.thread is not None:
            state.thread.process.console.write(text)
        self._text.real.buffer.write(data)
        return len(data)


class Capture(io.TextIOBase):
    """Stands in for stdout or stderr. Outside a process it writes to the real one."""

    encoding, errors = "utf-8", "strict"
    echoes = False  # Whether a process also writes to the real stream, for pytest's `capsys`.

    def __init__(self, name: str) -> None:
        self._name = name
        self.real: Any = getattr(sys, name)
        self.buffer = _Bytes(self)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if state.thread is None:
            return int(self.real.write(text))
        state.thread.process.console.write(text + "")  # Bytes are refused, as by any text stream.
        if self.echoes:
            self.real.write(text)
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


def _is_real_log(handler: Any) -> bool:
    return isinstance(handler, logging.FileHandler) and not may_change(handler.baseFilename)


def changes() -> list[Change]:
    out, err, real_emit = Capture("stdout"), Capture("stderr"), logging.StreamHandler.emit

    def emit(handler: Any, record: logging.LogRecord) -> None:
        """A handler that was made before the world holds a real stream or a real file."""
        terminals = (out.real, err.real, sys.__stdout__, sys.__stderr__)
        is_real = any(handler.stream is stream for stream in terminals) or _is_real_log(handler)
        if state.thread is None or not is_real:
            return real_emit(handler, record)
        err.write(handler.format(record) + handler.terminator)

    return [out, err, Attributes(logging.StreamHandler, emit=emit)]
