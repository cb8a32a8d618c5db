"""The host of a process: a function or a coroutine, with threads and event loops of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from worldline.api.context import Port
from worldline.api.world import ProcessSpec
from worldline.kernel.host import Host
from worldline.machine.native import keep_forever
from worldline.machine.process import Ended, Process
from worldline.machine.turns import Turns
from worldline.model.effects import Emit
from worldline.model.file_trees import FIRST_BOOT
from worldline.model.inputs import (
    Arrive,
    Crash,
    Finish,
    Input,
    Interrupt,
    Receive,
    Resume,
    Start,
    Timeout,
)


class ProcessHost(Host):
    is_process = True

    def __init__(
        self,
        spec: ProcessSpec,
        port: Port,
        roles: Sequence[str],
        on_crash: Callable[[str], str | None] | None = None,
        disk_root: Path | None = None,
    ) -> None:
        """`on_crash` puts back the role's globals, or returns the reason that it cannot."""
        self.port, self._on_crash = port, on_crash
        self._life = Turns(Process(spec, port, roles, FIRST_BOOT, disk_root))
        self._crashed: list[Turns] = []  # Its earlier lives.

    @property
    def process(self) -> Process:
        return self._life.process

    def handle(self, given: Input, emit: Emit) -> None:
        if self.port.around is None:
            self._handle(given, emit)
        else:
            self.port.around(self._handle, given, emit)

    def _handle(self, given: Input, emit: Emit) -> None:
        given = self.port.take(given, emit)
        if self.port.may_halt:
            self.port.emit = partial(self._life.emit_and_obey, emit)
        match given:
            case Receive():
                self._life.receive(given)
            case Arrive():
                self._life.arrive(given)
            case Resume():
                self._life.resume()
            case Timeout():
                self._life.wake_up()
            case Start():
                self._life.start(given)
            case Interrupt():
                self._life.interrupt(given.number)
            case Finish():
                self._life.finish(given.is_quiet)
            case Crash():
                self._crash(given)

    def _crash(self, crash: Crash) -> None:
        """Leave its threads where they are, so that none of its `finally` blocks runs."""
        old = self.process
        old.stop()
        old.close_files()
        self._crashed.append(self._life)
        self._life = Turns(Process(old.spec, self.port, old.roles, crash.boot, old.disk_root))
        self.doubt = self.doubt or (self._on_crash and self._on_crash(self.port.name))

    def visible(self) -> Ended:
        return self._life.program.ended

    def output(self) -> list[tuple[int, str]]:
        lives = (*self._crashed, self._life)
        return [line for life in lives for line in life.process.console.lines()]

    def take_output(self, is_last: bool) -> list[tuple[int, str]]:
        if is_last:
            self.process.stop()
        return self.process.console.take_lines()

    def suspend(self) -> bool:
        return not self._crashed and (self.process.folder is None or self.process.folder.save())

    def resume(self) -> None:
        if self.process.folder is not None:
            self.process.folder.restore()
        if self.process.tracker is not None:
            self.process.tracker.find_inodes()

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        for life in (*self._crashed, self._life):
            if unwinds and (unwinds_crashed or life is self._life):
                life.program.unwind()
            else:
                keep_forever(life)  # If it were freed, Python would run its `finally` blocks.
            life.process.close_files()
            life.process.surroundings.close()
