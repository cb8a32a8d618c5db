"""Makes a crashed role lose its memory, in a world whose roles are the user's own objects."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from worldline.memory.aliases import Aliases
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured, dict_of
from worldline.memory.reach import Reach
from worldline.memory.watch import Watch

OnCrash = Callable[[str], str | None]  # Takes the role. Returns why the world is UNKNOWN, if it is.


def undoing_globals(aliases: Aliases) -> OnCrash:
    """Start to watch the globals of each process, so that its crash can put them back.

    A global that another role or an invariant uses too cannot be put back.
    """
    watches = {
        role: (Watch(own), Watch(shared)) for role, (own, shared) in aliases.globals_of.items()
    }

    def crash(role: str) -> str | None:
        own, shared = watches[role]
        own.restore()
        if not shared.changed():
            return None
        return (
            f"{role} crashed after a module's global had changed, which it reads and others use "
            "too, so the crash could not undo that. Run it with world.command, or pass the object "
            "as an argument."
        )

    return crash


class Spare:
    """A copy of a plain role as it was declared, to restart from. Shared objects stay shared."""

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
        """A role that cannot be copied is declared again, and gets back what it shared."""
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
