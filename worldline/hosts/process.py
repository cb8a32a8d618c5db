"""A process: a function or a coroutine, with threads and event loops of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.hosts.handlers import Handlers
from worldline.kernel.context import Port
from worldline.kernel.host import FINISH, Host
from worldline.kernel.systems import FIRST_BOOT, Boot
from worldline.machine.native import keep
from worldline.machine.process import Process
from worldline.model.events import Fields


class ProcessHost(Handlers):
    __slots__ = ("_crashed", "_on_crash", "doubt")

    is_process = True

    def __init__(
        self,
        spec: ProcessSpec,
        port: Port,
        roles: Sequence[str],
        on_crash: Callable[[str], str | None] | None = None,
        boot: Boot = FIRST_BOOT,
    ) -> None:
        """`on_crash` undoes what else a crash would lose, or gives the reason that it cannot."""
        super().__init__(Process(spec, roles, boot), port)
        self._on_crash, self.doubt = on_crash, None
        self._crashed: list[Process] = []

    def handle(self, kernel: Any, given: Fields) -> None:
        port = self.port
        port.marking = kernel.marking
        kind, _, _, port.sender, body, _, detail = given
        if kind == "receive":
            self.role.on_message(self.ctx, body)
        elif kind == FINISH:
            self.role.on_finish(detail)
        else:
            super().handle(kernel, given)

    def crashed(self, kernel: Any, role: str) -> Host:
        """Its threads are left where they are, so none of its `finally` blocks runs."""
        self.role.stop()
        self._crashed.append(self.role)
        self.role = Process(self.role.spec, self.role.roles, kernel.boot(role))
        self.port.forget()
        self.doubt = self.doubt or (self._on_crash and self._on_crash(role))
        return self

    def visible(self) -> Any:
        return self.role.ended

    def output(self) -> list[tuple[int, str]]:
        return [line for process in (*self._crashed, self.role) for line in process.lines()]

    def suspend(self) -> bool:
        return not self._crashed and (self.role.folder is None or self.role.folder.put_away())

    def resume(self) -> None:
        if self.role.folder is not None:
            self.role.folder.bring_back()
        if self.role.tracker is not None:
            self.role.tracker.find_inodes()

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        for process in (*self._crashed, self.role):
            if unwinds and (unwinds_crashed or process is self.role):
                process.unwind()
            else:
                keep(process)  # If it were freed, Python would run its `finally` blocks.
            process.close_files()
