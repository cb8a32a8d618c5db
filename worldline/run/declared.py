"""A world whose scenario function has just been called, and whose roles run in place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from worldline.api.world import Plan, ProcessSpec
from worldline.hosts.handlers import Handlers, Rebirth
from worldline.hosts.ports import KernelPort
from worldline.kernel.context import Port
from worldline.kernel.host import Host
from worldline.kernel.kernel import Kernel
from worldline.memory.aliases import Aliases
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured, dict_of
from worldline.memory.reach import Reach
from worldline.memory.watch import Watch


def host_for(
    role: Any, port: Port, names: list[str], rebirth: Rebirth | None = None, **settings: Any
) -> Host:
    if isinstance(role, Host):
        return role
    if isinstance(role, ProcessSpec):
        from worldline.hosts.process import ProcessHost

        return ProcessHost(role, port, names, **settings)
    return Handlers(role, port, rebirth)


def start(plan: Plan, rebirth: Rebirth, stand_ins: dict[str, Any], on_crash: Any) -> Kernel:
    kernel, names = Kernel(plan), list(plan.roles)

    def reborn(name: str) -> Any:
        return stand_ins[name] if name in stand_ins else rebirth(name)

    for name, role in (plan.roles | stand_ins).items():
        kernel.hosts[name] = host_for(
            role, KernelPort(kernel, name), names, reborn, on_crash=on_crash
        )
    return kernel


class Spare:
    """A role as it was declared, for after a crash. What it shares with others stays shared."""

    def __init__(self, aliases: Aliases, name: str) -> None:
        self._kept = aliases.kept_by(name)
        self._private = Watch(aliases.private_to(name))
        role = aliases.plan.roles[name]
        self._role: Any = None
        self._attributes: dict[str, Any] = {}
        try:
            self._role = Copier(self._kept).copy(role)
        except Uncaptured:
            own = dict_of(role) if type(role).__dictoffset__ else {}
            for attribute, value in own.items():
                if id(value) in aliases.fixed or _holds_shared(value, aliases):
                    with contextlib.suppress(Uncaptured):
                        self._attributes[attribute] = Copier(self._kept).copy(value)

    def revive(self, declare_again: Callable[[], Any]) -> Any:
        self._private.restore()
        if self._role is not None:
            return Copier(self._kept).copy(self._role)
        role = declare_again()
        for attribute, value in self._attributes.items():
            dict_of(role)[attribute] = Copier(self._kept).copy(value)
        return role


def _holds_shared(value: Any, aliases: Aliases) -> bool:
    return any(
        key in aliases.fixed and not isinstance(found, type)
        for key, found in Reach([value], shallow=True).seen.items()
    )
