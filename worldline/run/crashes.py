"""What a crash of a process does to the modules that it shares with its scenario."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from worldline.memory.aliases import Aliases
from worldline.memory.watch import Watch


def undoing_globals(aliases: Aliases) -> Callable[[str], str | None]:
    """Call it as a world starts. It gives the function that a crash calls with its role.

    That puts back the globals that only this process uses. It cannot put back one that another
    role or an invariant uses too, and then gives the reason that the world is UNKNOWN.
    """
    watches = {
        role: (Watch(own), Watch(shared)) for role, (own, shared) in aliases.globals_of.items()
    }

    def crash(role: str) -> str | None:
        own, shared = watches[role]
        own.restore()
        changed: list[Any] = shared.changed()
        if not changed:
            return None
        return (
            f"{role} crashed after a module's global had changed, which it reads and others use "
            "too, so the crash could not undo that. Run it with world.command, or pass the object "
            "as an argument."
        )

    return crash
