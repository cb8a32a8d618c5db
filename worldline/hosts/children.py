"""Starts Worldline's child processes, exchanges messages with them, and reports how they died."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from worldline.machine import guard
from worldline.model import scratch
from worldline.model.errors import Unsupported
from worldline.model.sources import is_user_file

_NO_RANDOM_ADDRESSES, _ADOPT_ORPHANS = 0x40000, 36


class ProcessDied(Exception):
    """The same work keeps killing the process that does it."""


class Death(NamedTuple):
    status: int  # As `os.waitstatus_to_exitcode` gives it.
    report: str  # What `faulthandler` wrote, or a traceback.

    def error(self, who: str) -> Exception:
        if self.status > 0:
            last = "".join(f" ({line})" for line in self.report.strip().splitlines()[-1:])
            return ProcessDied(f"{who} exited with status {self.status}{last}")
        found = guard.explain(self.report, -self.status)
        if isinstance(found, Unsupported):
            return Unsupported(str(found), found.what, who)
        return ProcessDied(f"{who} {found}")


def when_dropped(owner: object, clean_up: Callable[[], object]) -> Callable[[], object]:
    """Clean up when `owner` is freed or the result is called, but never in a forked child."""
    pid = os.getpid()
    return weakref.finalize(owner, lambda: clean_up() if os.getpid() == pid else None)


def send(channel: socket.socket, data: bytes, descriptors: Sequence[int] = ()) -> None:
    if descriptors:
        socket.send_fds(channel, [len(data).to_bytes(4)], descriptors)
        if data:
            channel.sendall(data)
    else:
        channel.sendall(len(data).to_bytes(4) + data)


def receive(
    channel: socket.socket, limit: int | None = None, deadline: float = math.inf
) -> tuple[bytes, list[int]]:
    """Read a message, or raise EOFError. With a `limit` of bytes, no descriptors are accepted."""
    try:
        head, descriptors, _, _ = socket.recv_fds(channel, 4, int(not limit), socket.MSG_WAITALL)
    except ConnectionError:
        raise EOFError from None
    data, size = bytearray(), int.from_bytes(head)
    if limit is not None and size > limit:
        raise ValueError(f"a message of over {limit >> 20} MiB")
    while len(data) < size and (chunk := channel.recv(size - len(data))):
        data += chunk
        if len(data) < size and monotonic() > deadline:
            raise TimeoutError
    if not head or len(data) < size:
        raise EOFError
    return bytes(data), descriptors


def start_python(
    module: str, *arguments: str, cwd: str | None = None, env: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run a module's `main` in a new interpreter. Returns the other end of its `control()`."""
    ours, theirs = socket.socketpair()
    home = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({home!r}); import {module} as m; sys.path.pop(); m.main()"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code, *arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            cwd=cwd,
            env=env,
        )
    return process, ours


def new_channel(control: socket.socket, data: bytes) -> socket.socket:
    """Send `data` with one end of a new channel, and return the other."""
    ours, theirs = socket.socketpair()
    with theirs:
        send(control, data, [theirs.fileno()])
    return ours


def requests(control: socket.socket) -> Iterator[tuple[bytes, socket.socket]]:
    """What each `new_channel` has sent. A channel is closed here when the next is asked for."""
    with suppress(EOFError):
        while True:
            data, [descriptor] = receive(control)
            with socket.socket(fileno=descriptor) as channel:
                yield data, channel


def control() -> socket.socket:
    """In a new interpreter: the channel that it was given as its standard input."""
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return channel


def fork(call: Callable[[], int] = os.fork) -> int:
    """Returns the child's process id, and 0 in the child."""
    flush()
    scratch.root()  # It is made now, so that the child shares it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Other threads hold nothing it needs.
        child = call()
    if child < 0:
        raise OSError("cannot start another process")
    return child


def start(work: Callable[[], object]) -> int:
    """Do the work in a forked child, which never returns from here. Returns its process id."""
    if child := fork():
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
        flush()
        os._exit(status)


def supervise(work: Callable[[], object], meanwhile: Callable[[], object]) -> Death | None:
    """Do the work in a child, and wait for it."""
    with tempfile.TemporaryFile(dir=scratch.root()) as report:

        def watched() -> None:
            guard.die_with_parent()
            guard.report_to(report.fileno())
            try:
                work()
            except (EOFError, ConnectionError):
                raise
            except Exception:
                os.write(report.fileno(), traceback.format_exc().encode())
                raise

        child = start(watched)
        try:
            meanwhile()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            raise
        report.seek(0)
        return Death(status, report.read().decode(errors="replace")) if status else None


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def modules_since(count: int) -> list[tuple[str, Any]]:
    """Those that were loaded after the first `count`. To touch the rest would copy their pages."""
    return [*islice(reversed(sys.modules.items()), max(0, len(sys.modules) - count))][::-1]


def libraries_since(count: int) -> list[str]:
    """The modules, other than the user's, that were loaded after the first `count`."""
    loaded = modules_since(count)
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


def peak_bytes() -> int:
    """The most memory that this process has had. A fork of it can come to need as much."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own has ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, ctypes.c_ulong(1))


def keep_to_one_core() -> None:
    """A stop costs half as much if a supervisor and its threads share a core."""
    with suppress(OSError):
        os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])


def fix_addresses() -> None:
    """Have Linux lay out the programs that this thread starts in the same way each time."""
    ctypes.CDLL(None).personality(ctypes.c_ulong(_NO_RANDOM_ADDRESSES))
