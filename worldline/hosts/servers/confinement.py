"""Keeps a server, or its `psql`, from dialling out, changing real files and starting programs.

Landlock forbids every change to a file outside the program's folder, but does not say what was
tried. A seccomp filter stops the calls that SQL and Redis commands can cause, so that each refusal
has a name. Both apply to one thread and to what it starts, so each confinement has its own thread.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import Any

from worldline.hosts.children import fix_addresses
from worldline.hosts.servers import programs, seccomp
from worldline.hosts.servers.seccomp import Call
from worldline.machine.landlock import restrict_writes
from worldline.model.errors import InputError

_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC  # PostgreSQL reads its tables with O_RDWR.
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_ANY = 0xFFFFFFFF
_AT_CURRENT_FOLDER = -100
_FILE_CALLS = ("open", "mkdir", "chmod", "openat", "mkdirat", "fchmodat")
_SOCKET_CALLS = ("bind", "connect", "sendto", "sendmsg")
_UNCHECKED_CALLS = ("execveat", "io_uring_setup", "openat2", "sendmmsg")
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
# The C library asks these daemons about users and hosts, and reads files if they do not answer.
_NAME_DAEMONS = re.compile(r"/(nscd|nslcd|sss|userdb|winbindd)/")
_DNS_PORT = 53


class Confinement:
    """Starts programs that may change only `folder`, and use only the addresses that it lists."""

    def __init__(
        self,
        folder: Path | None,
        as_nobody: bool,
        on_read: Callable[[str], bytes | None] | None = None,
    ) -> None:
        """`on_read` gets the path of each file that a program reads, once it has connected.

        If it returns bytes, the program reads those instead.
        """
        self.may_listen: set[str] = set()  # Each address is a Unix socket's path, or `host:port`.
        self.may_connect: set[str] = set()
        self._folders = [] if folder is None else [os.path.realpath(folder)]
        self._owner = programs.unprivileged() if as_nobody else {}
        self._on_read = on_read
        self._is_starting = self._has_connected = False
        self._refusal: str | None = None
        self._starter = ThreadPoolExecutor(1)
        listener = self._starter.submit(self._confine_thread).result()
        threading.Thread(target=self._watch, args=(listener,), daemon=True).start()

    def start(self, words: Sequence[Any], **options: Any) -> subprocess.Popen[bytes]:
        self._is_starting, self._has_connected, self._refusal = True, False, None
        # Naming a user rules out vfork, during which Python before 3.11.5 runs no other thread.
        options |= self._owner or {"user": os.geteuid()}
        return self._starter.submit(lambda: subprocess.Popen(words, **options)).result()

    def check(self, who: str) -> None:
        """Raise InputError for the first thing that was refused since the last check."""
        refusal, self._refusal = self._refusal, None
        if refusal is not None:
            raise InputError(f"{who} {refusal}")

    def _confine_thread(self) -> int:
        fix_addresses()
        restrict_writes(self._folders)
        stops: dict[str, tuple[int, int] | None]
        stops = dict.fromkeys(("execve", *_FILE_CALLS, *_SOCKET_CALLS, *_UNCHECKED_CALLS))
        stops["sendto"] = (5, _ANY)  # Only with an address: `send` is the same call.
        if self._on_read is None:
            stops |= {"open": (1, _WRITES), "openat": (2, _WRITES)}
        return seccomp.install(stops)

    def _watch(self, listener: int) -> None:
        if self._owner:  # In a container, root may read only its own user's memory.
            libc = ctypes.CDLL(None)
            libc.setfsgid(self._owner["group"])
            libc.setfsuid(self._owner["user"])
        for call in seccomp.calls(listener):
            try:
                self._decide(call)
            except Exception as error:  # The caller would otherwise wait for ever.
                self._refusal = self._refusal or _as_refusal(call, error)
                call.refuse()
        os.close(listener)

    def _decide(self, call: Call) -> None:
        """Answer the call, or raise InputError with what it tried."""
        if call.name in _FILE_CALLS:
            self._decide_file(call)
        elif call.name in _SOCKET_CALLS:
            self._decide_socket(call)
        elif call.name in _UNCHECKED_CALLS:
            call.refuse(errno.ENOSYS)
        elif self._is_starting:
            self._is_starting = False
            call.allow()
        else:
            raise InputError(
                f"tried to run `{_command_line(call)}`, and may start no program. Run it from a "
                "setup function or a process of the world."
            )

    def _decide_file(self, call: Call) -> None:
        path, flags = _path_and_flags(call)
        if call.name.startswith("open") and not flags & _WRITES:
            data = self._on_read(path) if self._on_read and self._has_connected else None
            return call.allow() if data is None else _return_bytes(call, data)
        real = Path(os.path.realpath(path))
        if path not in _DEVICES and not any(map(real.is_relative_to, self._folders)):
            raise InputError(
                f"tried to change {path}, a real file outside the world. Leave that out, or "
                "read the data with a query."
            )
        return call.allow()

    def _decide_socket(self, call: Call) -> None:
        if not (raw := _socket_address(call)):
            return call.allow()
        family, port = struct.unpack_from("H", raw)[0], int.from_bytes(raw[2:4])
        if family == socket.AF_UNIX:
            address = os.fsdecode(raw[2:3].replace(b"\0", b"@") + raw[3:].partition(b"\0")[0])
        elif family == socket.AF_INET and port:
            address = f"{socket.inet_ntop(family, raw[4:8])}:{port}"
        elif family == socket.AF_INET6 and port:
            address = f"[{socket.inet_ntop(family, raw[8:24])}]:{port}"
        else:  # It names no peer. The C library lists the network's interfaces in this way.
            return call.refuse()
        if address in (self.may_listen if call.name == "bind" else self.may_connect):
            self._has_connected = True
            return call.allow()
        if _NAME_DAEMONS.search(address):
            return call.refuse()
        action = "listen on" if call.name == "bind" else "connect to"
        if family != socket.AF_UNIX and port == _DNS_PORT:
            action = "look up a host name at"
        raise InputError(
            f"tried to {action} {address}, and may open no connection of its own. Move the data "
            "with a process of the world, or use a local table or key in its place."
        )


def _as_refusal(call: Call, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    return (
        f"made a call to {call.name} that could not be checked: {error}. Let Worldline read its "
        "children's memory: kernel.yama.ptrace_scope must be 0 or 1."
    )


def _path_and_flags(call: Call) -> tuple[str, int]:
    """The path is absolute. The flags mean something only for `open` and `openat`."""
    arguments = (
        call.arguments if call.name.endswith("at") else [_AT_CURRENT_FOLDER, *call.arguments]
    )
    folder, path = ctypes.c_int(arguments[0]).value, call.text(arguments[1])
    link = "cwd" if folder == _AT_CURRENT_FOLDER else f"fd/{folder}"
    if not os.path.isabs(path):
        path = os.path.join(os.readlink(f"/proc/{call.pid}/{link}"), path)
    return path, arguments[2]


def _socket_address(call: Call) -> bytes:
    """The call's `struct sockaddr`. It is empty for a message on a connected socket."""
    if call.name == "sendmsg":
        pointer, size = struct.unpack("PI", call.read(call.arguments[1], struct.calcsize("PI")))
    else:
        pointer, size = call.arguments[4:6] if call.name == "sendto" else call.arguments[1:3]
    return call.read(pointer, size & _ANY) if pointer else b""


def _command_line(call: Call) -> str:
    """The first words of the program that `execve` was given."""
    pointers = memoryview(call.read(call.arguments[1], 8 * 8)).cast("P")
    return " ".join(map(call.text, takewhile(bool, pointers)))


def _return_bytes(call: Call, data: bytes) -> None:
    # A Python that was built for an old C library, as conda-forge's is, has no os.memfd_create.
    with open(ctypes.CDLL(None).memfd_create(b"script", _CLOSE_ON_EXEC), "w+b") as file:
        file.write(data)
        file.seek(0)
        call.return_file(file.fileno())
