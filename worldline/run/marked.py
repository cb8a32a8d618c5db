"""Turns a test with the worldline marker into a scenario."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from worldline.api.commands import Command
from worldline.api.invariants import Invariant
from worldline.api.scenario import DEFAULT_CASE, Scenario
from worldline.api.trace import Trace
from worldline.api.world import World
from worldline.model.errors import InputError, misuse, origin
from worldline.model.faults import KINDS
from worldline.model.outcomes import is_outcome
from worldline.model.verdicts import Fail, Pass, Verdict

_PROCESS = "test"
_MAY_END_THE_TEST = ("cancel", "crash")  # These faults can keep it from its last line.
_CAPTURES = ("capsys", "capsysbinary", "capteesys", "capfd", "capfdbinary")


def as_scenario(
    name: str,
    function: Any,
    fixtures: dict[str, Any],
    faults: tuple[Any, ...],
    checks: Sequence[Invariant] = (),
) -> Scenario:
    """`checks` are judged after the test's own invariants."""
    is_async = inspect.iscoroutinefunction(function)
    if is_async == ("world" in fixtures) or inspect.isasyncgenfunction(function):
        raise InputError(
            "a marked test is either `def test(world)` or an `async def` without it, and does not "
            "yield."
        )
    usual = KINDS["wake"]

    def declare(world: World) -> None:
        if is_async:
            world.process(_PROCESS, functools.partial(function, **fixtures))
            world.allow(*faults or [usual()], budget=2)
            world.check(Invariant("test.finishes", "always", _finishes))
        else:
            world.allow(*faults)
            _call_body(function, fixtures, world)
        world.check(*checks)

    declare.__module__ = function.__module__
    declare.__wrapped__ = function  # type: ignore[attr-defined]
    return Scenario(declare, {DEFAULT_CASE: {}}, None, name)


def _call_body(function: Any, fixtures: dict[str, Any], world: World) -> None:
    try:
        result = function(**fixtures | {"world": world})
    except BaseException as error:
        if is_outcome(error) and world._plan.choices:
            raise misuse(
                "a skip or an xfail after world.choose would hide the other choices. Call it "
                "before, or use pytest.mark.parametrize.",
                origin(error),
            ) from None
        raise
    if result is not None:
        if inspect.iscoroutine(result):
            result.close()
        raise InputError(
            f"the test returned a {type(result).__name__}, which nothing would run or check. "
            "Pass code to world.process, and invariants to world.check."
        )
    has_command = any(isinstance(role, Command) for role in world._plan.roles.values())
    if has_command and (capture := next((name for name in _CAPTURES if name in fixtures), None)):
        raise InputError(f"{capture} cannot read what a command prints. Use world.process for it.")


def _finishes(trace: Trace) -> Verdict:
    """Fail a test that stopped early, since it skipped its last assertions."""
    if trace.state(_PROCESS).done or any(
        event.kind == "fault" and event._record.detail.kind in _MAY_END_THE_TEST
        for event in trace.events
    ):
        return Pass()
    return Fail("The test did not return: it raised CancelledError, exited, or waits for ever.")


def without_pytest(function: Any) -> Scenario | None:
    """The scenario of a marked test that takes no fixtures, or None if it is not marked."""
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
