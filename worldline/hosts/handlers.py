"""A plain role: an object whose handlers are called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from worldline.kernel.context import Context, Port
from worldline.kernel.host import Host
from worldline.model.events import Fields

Rebirth = Callable[[str], Any]  # Gives the object of a role as it was declared.


class Handlers(Host):
    __slots__ = ("ctx", "port", "rebirth", "role")

    def __init__(self, role: Any, port: Port, rebirth: Rebirth | None = None) -> None:
        self.role, self.port, self.rebirth = role, port, rebirth
        self.ctx = Context(port)

    def handle(self, kernel: Any, given: Fields) -> None:
        kind, _, _, self.port.sender, body, _, detail = given
        if kind == "receive":
            if (handler := getattr(self.role, "on_message", None)) is not None:
                handler(self.ctx, body)
        elif kind == "timer":
            if (handler := getattr(self.role, "on_timer", None)) is not None:
                handler(self.ctx, detail)
        else:
            name = (
                "on_restart"
                if kind == "restart" and hasattr(self.role, "on_restart")
                else "on_start"
            )
            if (handler := getattr(self.role, name, None)) is not None:
                handler(self.ctx)

    def crashed(self, kernel: Any, role: str) -> Host:
        assert self.rebirth is not None
        self.role = self.rebirth(role)
        self.port.forget()
        return self

    def visible(self) -> Any:
        return self.role
