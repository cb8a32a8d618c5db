"""Commands and servers, which run a tree's code and its SQL beside the checker, in no sandbox."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from worldline.api.commands import Command
from worldline.api.servers import Server, read_setup
from worldline.api.world import Plan


def is_program(role: Any) -> bool:
    return isinstance(role, Command | Server)


def has_programs(plans: Iterable[Plan]) -> bool:
    return any(is_program(role) for plan in plans for role in plan.roles.values())


def moved(role: Command | Server, old: Path, new: Path) -> Command | Server:
    """The same declaration, over the files of another tree."""

    def move(text: str) -> str:
        return text.replace(str(old), str(new))

    if isinstance(role, Server):
        if not role.setup_file:
            return role
        return role._replace(setup=read_setup(Path(move(role.setup_file)), ""))
    env = tuple([(name, move(value)) for name, value in role.env])
    return Command(
        role.form, move(role.program), (*map(move, role.arguments),), env, move(role.cwd)
    )


def versions() -> list[str]:
    """Of all that a command could import."""
    return sorted({f"{each.name} {each.version}" for each in distributions()})
