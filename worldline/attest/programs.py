"""Support commands and servers in attestation. They run beside the checker, in no sandbox."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from worldline.api.commands import Command
from worldline.api.servers import Script, Server, SetupFile, read_setup
from worldline.api.world import Plan


def is_program(role: object) -> bool:
    return isinstance(role, Command | Server)


def has_programs(plans: Iterable[Plan]) -> bool:
    return any(is_program(role) for plan in plans for role in plan.roles.values())


def moved(role: Command | Server, old: Path, new: Path) -> Command | Server:
    """Return the same declaration with its paths moved to another tree."""

    def move(text: str) -> str:
        return text.replace(str(old), str(new))

    if isinstance(role, Server):
        if isinstance(role.setup, Script):
            line, env, cwd = role.setup
            script = Script(move(line), tuple([(n, move(v)) for n, v in env]), move(str(cwd)))
            return role._replace(setup=script)
        if not isinstance(role.setup, SetupFile):
            return role
        return role._replace(setup=read_setup(Path(move(role.setup.path)), ""))
    env = tuple([(name, move(value)) for name, value in role.env])
    words, python = (tuple(map(move, each)) for each in (role.words, role.python))
    return role._replace(words=words, env=env, cwd=move(role.cwd), python=python)


def versions() -> list[str]:
    """List the name and version of every package that a command could import."""
    return sorted({f"{each.name} {each.version}" for each in distributions()})
