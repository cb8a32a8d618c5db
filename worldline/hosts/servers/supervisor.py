"""What a server's supervisor adds to a command's: files to start from, background work, queries."""

from __future__ import annotations

import os
import pickle
import socket
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from select import POLLIN
from typing import Any, ClassVar

from worldline.api.servers import Server
from worldline.hosts.native import serving
from worldline.hosts.native.disk import OpenDisk
from worldline.hosts.native.machine import FILE_WRITE, Machine
from worldline.hosts.native.supervisor import Supervisor
from worldline.hosts.native.unix_sockets import UnixSocket
from worldline.hosts.remote.messages import Setting
from worldline.hosts.servers import image
from worldline.kernel.host import Finding, Runaway
from worldline.model.assumptions import GLOBAL_DRAW, SWITCH
from worldline.model.effects import Point, WakeLater
from worldline.model.errors import InputError, Mistake
from worldline.model.file_trees import FIRST_BOOT, Boot
from worldline.model.inputs import BACKGROUND, Arrive, Input, Start, Timeout
from worldline.model.targets import RACE

_START_TICKS = 2_000  # It is started this long before the world, and must be ready by then.
_MAX_QUERY_TICKS = 600_000
_IDLE_TICKS_FOR_ONE_LATE = 50  # The longer it has been idle, the later background work may be.


class Blocked(Runaway):
    """The server cannot answer Worldline's own client until something else happens."""


class _ServerMachine(Machine):
    def note(self, what: str) -> None:
        """The server is not what is being tested, so its threads and its draws go unsaid."""
        if what not in (SWITCH, GLOBAL_DRAW):
            super().note(what)

    def offer_switch(self, call: str, tid: int) -> bool:
        """A statement that has written to the log has not yet shown its rows to the others."""
        is_offered = call == FILE_WRITE and RACE in self.port.start.points
        return is_offered and self.port.emit(Point(RACE, "its write to disk")) > 0


class Client:
    """A connection of Worldline's own. A library may use it as a socket and as a file."""

    def __init__(self, end: UnixSocket, run_until: Callable[[Callable[[], object]], None]) -> None:
        self._end, self._run_until, self._unsent = end, run_until, bytearray()
        self.write = self._unsent.extend

    def makefile(self, mode: str) -> Client:
        return self

    def flush(self) -> None:
        self._run_until(self._send_some)

    def _send_some(self) -> bool:
        with suppress(BlockingIOError):
            del self._unsent[: self._end.write(bytes(self._unsent))]
        return not self._unsent

    def read(self, size: int) -> bytes:
        self._run_until(lambda: self._end.poll() & POLLIN)
        return self._end.read(size)

    def close(self) -> None:
        self._end.close()
        self._run_until(lambda: True)


class ServerSupervisor(Supervisor):
    """Each kind of server is a subclass, in a module whose `main` runs it."""

    machine_kind, disk_kind = _ServerMachine, OpenDisk
    runs_sessions_at_once: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def program() -> str:
        """Find the server's program, or raise InputError with the command that installs it."""

    @classmethod
    @abstractmethod
    def command_line(cls, options: dict[str, str]) -> list[str]:
        """It must listen on a Unix socket too."""

    @classmethod
    def make_image(cls, name: str, server: Server, folder: Path) -> set[str]:
        """Put its first files in `folder`. Returns the user's files that were read."""
        return set()

    @abstractmethod
    def warm_up(self) -> None:
        """Do once what each world's first client would wait for. Raises OSError if too soon."""

    @abstractmethod
    def answer(self, *arguments: Any) -> Any:
        """Run an invariant's query."""

    @abstractmethod
    def next_noticed(self) -> int | None:
        """The tick of its next timer that a client could notice. The others are background work."""

    def __init__(self, setting: Setting, root: Path) -> None:
        super().__init__(setting, root)
        self._is_alone = False  # Whether it runs outside the world's time.
        self._is_warm = False
        self._active_tick = 0
        self._background_tick: int | None = None

    def environment(self) -> dict[str, str]:
        return {"PATH": os.defpath}

    def files_to_start_with(self) -> Boot:
        first = image.Image(os.environ[image.VARIABLE])
        return first.boot if self._boot is FIRST_BOOT else first.put_into(self._boot)

    def take_files(self) -> list[str]:
        """What the server itself reads is no input of the scenario's."""
        super().take_files()
        return []

    # In the world

    def _take(self, given: Input) -> None:
        if given == Timeout(given.clock, BACKGROUND):
            self._background_tick = None
        else:
            self._active_tick = given.clock
        if not isinstance(given, Arrive):  # Background work may be late.
            self._machine.expire(given.clock - 1)
        if isinstance(given, Start) and not given.is_restart:
            self._get_ready(given.clock)
        super()._take(given)

    def _get_ready(self, tick: int) -> None:
        self._machine.set_tick(tick - _START_TICKS)
        self._is_alone = True
        try:
            self._wait_for_start(tick)
        except (Finding, Blocked):
            said = " ".join(line.strip() for _, line in self._machine.console.lines()[-5:])
            if not self._machine.is_halted:
                raise InputError(f"{self.name} did not start. Check its options=. {said}") from None
        finally:
            self._is_alone = False
        self._machine.console.take_lines()
        self._machine.set_tick(tick)
        self._machine.expire(tick)

    def _wait_for_start(self, last_tick: int) -> None:
        def is_warm() -> bool:
            with suppress(OSError):
                self.warm_up()
                return True
            return False

        self._run_until(is_warm, None, last_tick)
        self._is_warm = True

    def _wait(self) -> None:
        if self._is_alone:
            return
        machine, noticed = self._machine, self.next_noticed()
        self._set_timer(noticed)
        if (tick := machine.next_timer()) is not None:
            slack = (machine.tick - self._active_tick) // _IDLE_TICKS_FOR_ONE_LATE
            tick = max(tick, machine.tick + slack)
        if tick is not None and noticed is not None and noticed <= tick:
            tick = None
        if tick != self._background_tick:
            self._background_tick = tick
            machine.tell(
                WakeLater(None if tick is None else tick - machine.tick, machine.may_crash)
            )

    # Outside the world's time

    def _run_until(
        self, is_done: Callable[[], object], owners: list[int | None] | None, last_tick: int
    ) -> None:
        """Time passes only for the timers of `owners`, or for all if that is None."""
        machine = self._machine
        self._run()
        while not is_done():
            if machine.is_halted:
                raise Blocked
            if not machine.ready:
                if (tick := machine.next_timer(owners)) is None or tick > last_tick:
                    raise Blocked
                machine.set_tick(max(tick, machine.tick))
                machine.expire(machine.tick)
            self._run()

    def connect(self) -> Client:
        bound, last_tick = self._tree.unix_sockets, self._machine.tick + _MAX_QUERY_TICKS
        place = next((place for place, end in bound.items() if end.is_listening), None)
        end = UnixSocket(socket.SOCK_STREAM, bound, lambda *_: place, bytes(12))
        end.connect(b"")
        return Client(end, lambda is_done: self._run_until(is_done, [None], last_tick))

    def query(self, tick: int, arguments: bytes) -> bytes:
        """Gives the answer, or the error that the invariant is to see. The world hears nothing."""
        with serving.watching(self.name):
            try:
                self._leave_world(tick)
                answer = self.answer(*pickle.loads(arguments))
            except Blocked:
                answer = ValueError(f"{self.name} did not answer. A query must not sleep or wait.")
            except Mistake as mistake:
                answer = InputError(f"in a query, {mistake.reason}")
            except (Exception, Runaway) as error:
                answer = ValueError(str(error))
        return pickle.dumps(answer)

    def _leave_world(self, tick: int) -> None:
        """One that is down and will restart answers as it will then."""
        self._is_alone, self._port.emit = True, lambda effect: 0
        if not self._is_started:
            self._port.begin(given := Start(tick, True, 0, 0, frozenset()))
            self._start(given)
        machine = self._machine
        machine.is_halted = False
        machine.set_tick(max(tick, machine.tick))
        machine.expire(machine.tick)
        if not self._is_warm:
            self._wait_for_start(machine.tick + _MAX_QUERY_TICKS)
