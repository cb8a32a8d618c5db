"""One real server: its folder, its processes, and the turns in which they run. See `shim.c`."""

from __future__ import annotations

import os
import select
import shutil
import signal
import socket
import struct
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from worldline.api.servers import SetupFile
from worldline.hosts.servers import programs
from worldline.hosts.servers.confinement import Confinement
from worldline.machine.clock import EPOCH_SECONDS
from worldline.machine.guard import MAX_SECONDS
from worldline.model.errors import InputError

Setup = Callable[[str], None] | SetupFile | str | None

_REPORT = struct.Struct("qq")
SETUP_TICK = -1
_NEVER = (1 << 63) - 1


class Gate:
    """A process that runs only in its turns."""

    def __init__(self, channel: socket.socket, session: Session | None) -> None:
        """`session` is the one that it serves, if it serves only one."""
        self.channel, self._session = channel, session
        channel.settimeout(MAX_SECONDS)
        self.due: int | None = None  # The tick at which it must next run.
        self.has_exited = False

    def turn(self, tick: int) -> bool:
        """Let the process run until it waits. Returns whether it did anything."""
        report = b""
        with suppress(ConnectionError):
            self.channel.send(struct.pack("q", _microseconds(tick)))
            report = self.channel.recv(_REPORT.size)
        if not report:
            self.has_exited = True
            self.channel.close()
            if self._session is not None:
                self._session.wait_for_end()
            return True
        has_run, due = _REPORT.unpack(report)
        self.due = None if due == _NEVER else -((_microseconds(0) - due) // 1000)
        return bool(has_run)


def _microseconds(tick: int) -> int:
    return EPOCH_SECONDS * 10**6 + tick * 1000


def preloading(shim: Path, tick: int) -> dict[str, str]:
    """The environment for a program that starts at a tick. No two ticks share a seed."""
    clock = {"WORLDLINE_NOW": str(_microseconds(tick)), "WORLDLINE_SEED": str((tick + 3) << 20)}
    return {"LD_PRELOAD": os.fspath(shim), **clock}


class Session:
    """A real connection, over a Unix socket."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._socket.setblocking(False)
        self._unsent, self._received = bytearray(), bytearray()
        self.is_ending = self.has_ended = False  # Its client has written all; its server has.

    def write(self, data: bytes) -> None:
        self._unsent += data

    def read(self, size: int | None = None) -> bytes:
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def pump(self) -> bool:
        """Move waiting bytes in both directions. Returns whether any moved."""
        before = len(self._unsent), len(self._received), self.is_ending
        with suppress(OSError):
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
            if self.is_ending and not self._unsent:
                self.is_ending = False
                self._socket.shutdown(socket.SHUT_WR)
        try:
            while data := self._socket.recv(1 << 18):
                self._received += data
            self.has_ended = True
        except OSError as error:
            self.has_ended |= not isinstance(error, BlockingIOError)
        return before != (len(self._unsent), len(self._received), self.is_ending)

    def wait_for_end(self) -> None:
        while not self.has_ended:
            select.select([self._socket], [], [])
            self.pump()

    def close(self) -> None:
        self._socket.close()
        self.has_ended = True


class Instance(ABC):
    """One real server and its data. Each kind of server is a subclass."""

    port: ClassVar[int]
    keep_alive: ClassVar[tuple[int, int, int]]  # Seconds idle, seconds between probes, and probes.
    stop_signal: ClassVar[signal.Signals]
    forks_sessions: ClassVar[bool] = False
    session: ClassVar[type[Session]] = Session
    env: ClassVar[dict[str, str]] = {}

    def __init__(self, folder: Path, shim: Path) -> None:
        self.folder, self._shim, self._program = folder, shim, Path(self.program())
        self.data = folder / "data"  # All that the server may change. Its socket is there too.
        self.data.mkdir(0o700)
        programs.hand_over(self.data)
        self.tick = 0
        self.sessions: list[Session] = []
        self._gates: list[Gate] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._log = open(folder / "log", "a+b", buffering=0)  # noqa: SIM115
        self._logged = 0
        self._turns = socket.socket(socket.AF_UNIX)
        self._turns.bind(os.fspath(folder / "turns"))
        self._turns.listen()
        programs.hand_over(folder / "turns")
        self.confinement = Confinement(self.data, as_nobody=True)
        self.confinement.may_listen.add(self.address)
        self.confinement.may_connect.add(self._turns.getsockname())

    @staticmethod
    @abstractmethod
    def program() -> str:
        """Find the server's program, or raise InputError with the command that installs it."""

    @property
    @abstractmethod
    def address(self) -> str:
        """The path of its Unix socket."""

    @abstractmethod
    def prepare(self, setup: Setup) -> set[str]:
        """Make the data that each world starts from. Returns the user's files that it read."""

    def prepare_like(self, other: Any) -> None:
        """Start each world from the same data as another instance."""
        self.prepare(None)

    @abstractmethod
    def restore(self) -> None:
        """Put back the data that each world starts from. The server must be stopped."""

    def empty_data(self) -> None:
        """Empty the data folder. It must itself stay, since Landlock knows it by its inode."""
        for path in self.data.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    @abstractmethod
    def start(self, tick: int) -> None: ...

    @abstractmethod
    def query(self, *arguments: Any) -> Any: ...

    def is_worth_showing(self, line: str) -> bool:
        return False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def launch(self, words: Sequence[Any], tick: int, takes_turns: bool = True) -> None:
        env = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC", **preloading(self._shim, tick)}
        env |= self.env
        env |= {"WORLDLINE_FORKS": "1"} if self.forks_sessions else {}
        env |= {"WORLDLINE_TURNS": self._turns.getsockname()} if takes_turns else {}
        self._log.truncate(0)
        self.tick, self._logged = tick, 0
        try:
            self._process = self.confinement.start(
                words,
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        except PermissionError:
            raise programs.unreadable(words[0]) from None
        if not self.forks_sessions:
            self._admit()
            self.settle()

    def wait_until(self, is_ready: Callable[[float], Any]) -> None:
        """Wait until `is_ready`, which may block for as many seconds as it is given."""
        assert self._process is not None
        while not is_ready(0.001):
            if self._process.poll() is not None:
                raise self.failure()

    def failure(self) -> InputError:
        self.confinement.check("the server")
        said = " ".join(os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace").split())
        return InputError(f"{self._program} stopped: {said[-600:]}")

    def _admit(self, session: Session | None = None) -> None:
        self.wait_until(lambda seconds: select.select([self._turns], [], [], seconds)[0])
        self._gates.append(Gate(self._turns.accept()[0], session))

    def connect(self) -> Session:
        try:
            self.sessions.append(self.session(self.address))
        except OSError:
            raise self.failure() from None
        if self.forks_sessions:
            self._admit(self.sessions[-1])
        return self.sessions[-1]

    def settle(self) -> None:
        """Give each process turns, in the order in which they started, until all of them wait."""
        is_moving = True
        for session in self.sessions:
            session.pump()
        while is_moving:
            is_moving = any([gate.turn(self.tick) for gate in self._gates])  # noqa: C419
            is_moving |= any([session.pump() for session in self.sessions])  # noqa: C419
            self._gates = [gate for gate in self._gates if not gate.has_exited]
            self.sessions = [session for session in self.sessions if not session.has_ended]

    def due(self) -> int | None:
        """The next tick at which one of the server's own timers is due."""
        return min((gate.due for gate in self._gates if gate.due is not None), default=None)

    def said(self) -> Iterator[str]:
        data = os.pread(self._log.fileno(), 1 << 20, self._logged)
        self._logged += len(data)
        return filter(self.is_worth_showing, data.decode(errors="replace").splitlines())

    def stop(self, how: signal.Signals | None = None) -> None:
        """Stop the server: by default at once and with nothing saved, as in a crash."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(how or self.stop_signal)
            process.wait()
        for session in self.sessions:
            session.close()
        for gate in self._gates:
            gate.channel.close()
        self.sessions, self._gates = [], []
