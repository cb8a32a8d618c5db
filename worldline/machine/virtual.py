"""Keeps processes off the real machine. Outside a process, every stand-in calls the real thing."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from worldline.machine import ambient
from worldline.machine.loop import unsupported
from worldline.machine.process import Process
from worldline.machine.sockets import VirtualSocket


def current() -> Process | None:
    source = ambient.state.source
    return source if isinstance(source, Process) else None


def _either(real: Callable[..., Any], virtual: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        process = current()
        return real(*args, **kwargs) if process is None else virtual(process, *args, **kwargs)

    return call


def _refused(real: Callable[..., Any], what: str, instead: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise unsupported(what, instead)

    return _either(real, refuse)


def _sleep(process: Process, seconds: float) -> None:
    """In an executor it returns at once: there, work takes no virtual time."""
    if seconds > 0 and not process.loop.in_executor:
        raise unsupported("time.sleep, which blocks the loop,", "Use asyncio.sleep or an executor")


def _fsync(process: Process, file: Any) -> None:
    if process.folder is not None and not process.closed:
        process.folder.sync(file if isinstance(file, int) else file.fileno(), process.ctx.disk)


def _uuid1(process: Process, node: Any = None, clock_seq: Any = None) -> uuid.UUID:
    return uuid.UUID(int=process.generator().getrandbits(128), version=1)


def _in_order(process: Process, awaitables: Any, *, timeout: float | None = None) -> Any:
    """asyncio puts the coroutines in a set, and so starts them in order of address."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(awaitables)]
    return _as_completed(tasks, timeout=timeout)


_as_completed = asyncio.as_completed
_RealSocket = socket.socket


class _SocketClass(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _RealSocket | VirtualSocket)


class _Socket(_RealSocket, metaclass=_SocketClass):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if current() is not None:
            return VirtualSocket(*args, **kwargs)
        return _RealSocket(*args, **kwargs) if cls is _Socket else super().__new__(cls)


_VIRTUAL: dict[Any, Callable[..., Any]] = {
    time.sleep: _sleep,
    os.fsync: _fsync,
    getattr(os, "fdatasync", os.fsync): _fsync,
    uuid.uuid1: _uuid1,
    asyncio.as_completed: _in_order,
    socket.getaddrinfo: lambda process, *args, **kwargs: process.loop.lookup(*args, **kwargs),
    socket.gethostbyname: lambda process, host: process.loop.address(host, 0)[0],
    socket.gethostname: lambda process: process.loop.name,
    socket.getfqdn: lambda process, name="": name or process.loop.name,
}
_PATCH = ambient.Patch(
    {
        **{real: _either(real, virtual) for real, virtual in _VIRTUAL.items()},
        socket.socketpair: _refused(socket.socketpair, "socket.socketpair", "Connect to localhost"),
    },
    (socket, "socket", _Socket),
    (
        threading.Thread,
        "start",
        _refused(threading.Thread.start, "starting a thread", "Use asyncio.to_thread"),
    ),
    (
        subprocess.Popen,
        "__init__",
        _refused(subprocess.Popen.__init__, "a subprocess", "Model it as a role"),
    ),
)


patched = _PATCH.applied
