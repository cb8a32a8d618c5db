"""Forked children of Worldline's own: talking to them, and learning how they died."""

from __future__ import annotations

import importlib
import os
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from worldline.machine import guard
from worldline.machine.files import SCRATCH
from worldline.model.sources import is_user_file


class ProcessDied(Exception):
    """The same work keeps killing the process that does it."""


class Death(NamedTuple):
    status: int  # As `os.waitstatus_to_exitcode` gives it.
    words: str  # What `faulthandler` wrote, or a traceback.

    def error(self, who: str) -> Exception:
        if self.status > 0:
            last = "".join(f" ({line})" for line in self.words.strip().splitlines()[-1:])
            return ProcessDied(f"{who} exited with status {self.status}{last}")
        found = guard.explain(self.words, -self.status)
        return found if isinstance(found, Exception) else ProcessDied(f"{who} {found}")


def send(channel: socket.socket, data: bytes, descriptors: Sequence[int] = ()) -> None:
    if descriptors:
        socket.send_fds(channel, [len(data).to_bytes(4)], descriptors)
        channel.sendall(data)
    else:
        channel.sendall(len(data).to_bytes(4) + data)


def receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    """Raises EOFError."""
    try:
        head, descriptors, _, _ = socket.recv_fds(channel, 4, 1, socket.MSG_WAITALL)
    except ConnectionError:
        raise EOFError from None
    data, size = bytearray(), int.from_bytes(head)
    while len(data) < size and (chunk := channel.recv(size - len(data))):
        data += chunk
    if not head or len(data) < size:
        raise EOFError
    return bytes(data), descriptors


def control() -> socket.socket:
    """In a new interpreter: the channel that it was given as its standard input."""
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return channel


def start(work: Callable[[], object], fork: Callable[[], int] = os.fork) -> int:
    """Gives the child's process id. The child never returns from here."""
    _flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Other threads hold nothing it needs.
        child = fork()
    if child < 0:
        raise OSError("cannot start another process")
    if child:
        return child
    status = 1
    try:
        work()
        status = 0
    except (KeyboardInterrupt, EOFError, ConnectionError):  # Its parent has gone, or is going.
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def supervise(
    work: Callable[[], object],
    fork: Callable[[], int] = os.fork,
    meanwhile: Callable[[], object] = bool,
) -> Death | None:
    """Do the work in a child, and wait for it."""
    with tempfile.TemporaryFile(dir=SCRATCH) as words:

        def watched() -> None:
            guard.report_to(words.fileno())
            try:
                work()
            except (EOFError, ConnectionError):
                raise
            except Exception:
                os.write(words.fileno(), traceback.format_exc().encode())
                raise

        child = start(watched, fork)
        try:
            meanwhile()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            raise
        words.seek(0)
        return Death(status, words.read().decode(errors="replace")) if status else None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def libraries_since(count: int) -> list[str]:
    """The modules, other than the user's, that were loaded after the first `count`."""
    loaded = list(sys.modules.items())[count:]
    files = (
        (name, vars(module).get("__file__"))
        for name, module in loaded
        if hasattr(module, "__dict__")
    )
    return [
        name for name, file in files if file and "__main__" not in name and not is_user_file(file)
    ]


def load_ahead(modules: Iterable[str]) -> None:
    """Import what a child had to, so that the next does not. One that fails is left to it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in modules:
            with suppress(Exception, SystemExit):
                importlib.import_module(name)
