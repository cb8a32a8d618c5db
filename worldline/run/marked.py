"""A test with the worldline marker, as a scenario."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from worldline.api.scenario import DEFAULT_CASE, Scenario
from worldline.api.world import World
from worldline.model.errors import InputError
from worldline.model.faults import KINDS


def as_scenario(
    name: str, function: Any, fixtures: dict[str, Any], faults: tuple[Any, ...]
) -> Scenario:
    is_async = inspect.iscoroutinefunction(function)
    if is_async == ("world" in fixtures):
        raise InputError("a marked test is either `def test(world)` or an `async def` without it.")
    usual = KINDS["wake"]

    def declare(world: World) -> None:
        if is_async:
            world.process("test", functools.partial(function, **fixtures))
            world.allow(*faults or [usual()], budget=2)
        else:
            world.allow(*faults)
            function(**fixtures | {"world": world})

    declare.__module__ = function.__module__
    return Scenario(declare, {DEFAULT_CASE: {}}, None, name)


def without_pytest(function: Any) -> Scenario | None:
    """None if it is not marked. Only pytest can make fixtures, so it must take none."""
    marks = [mark for mark in getattr(function, "pytestmark", ()) if mark.name == "worldline"]
    if not marks:
        return None
    parameters = list(inspect.signature(function).parameters)
    if others := [name for name in parameters if name != "world"]:
        raise InputError(
            f"{function.__name__} takes {', '.join(others)}, which only pytest can give it. "
            "Run it with pytest, or move its body into a @wl.scenario."
        )
    return as_scenario(function.__name__, function, dict.fromkeys(parameters), marks[0].args)
