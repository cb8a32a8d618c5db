"""A process: a coroutine on an event loop of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.hosts.handlers import Handlers
from worldline.kernel.context import Port
from worldline.kernel.host import FINISH
from worldline.machine.process import Process
from worldline.model.events import Fields


class ProcessHost(Handlers):
    __slots__ = ()

    is_process = True

    def __init__(self, spec: ProcessSpec, port: Port, roles: Sequence[str]) -> None:
        super().__init__(Process(spec, roles), port, lambda name: Process(spec, roles))

    def handle(self, kernel: Any, given: Fields) -> None:
        self.port.marking = kernel.marking
        kind, *_, detail = given
        if kind == FINISH:
            self.role.on_finish(detail)
        else:
            super().handle(kernel, given)

    def visible(self) -> Any:
        return self.role.visible()

    def release(self) -> None:
        self.role.release()
