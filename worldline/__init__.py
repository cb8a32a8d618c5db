"""Worldline finds the timing and delivery faults that break a system of communicating parts.

The names here are the public API. Everything in a submodule may change.
"""

# Names load on first use, so that `worldline --help` and the pytest plugin cost almost nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from worldline.aio.access import context, folder, receive
    from worldline.api.faults import (
        Cancel,
        Corrupt,
        Crash,
        Delay,
        Drop,
        Duplicate,
        Hold,
        Partition,
        Pause,
        Reorder,
        Reset,
        Revoke,
        Skew,
        Split,
        Wake,
    )
    from worldline.api.invariants import eventually, invariant, sometimes
    from worldline.api.scenario import scenario
    from worldline.api.trace import Event, Trace
    from worldline.api.world import World
    from worldline.check.operations import Call, Return, linearizable
    from worldline.model.errors import InputError
    from worldline.model.verdicts import Fail, Pass, Unknown
    from worldline.sim.context import Context
    from worldline.workflow import explore, replay

__version__ = "0.1.0"

_HOMES = {
    "aio.access": "context folder receive",
    "api.faults": (
        "Cancel Corrupt Crash Delay Drop Duplicate Hold Partition Pause Reorder Reset "
        "Revoke Skew Split Wake"
    ),
    "api.invariants": "eventually invariant sometimes",
    "api.scenario": "scenario",
    "api.trace": "Event Trace",
    "api.world": "World",
    "check.operations": "Call Return linearizable",
    "model.errors": "InputError",
    "model.verdicts": "Fail Pass Unknown",
    "sim.context": "Context",
    "workflow": "explore replay",
}

__all__ = [
    "Call", "Cancel", "Context", "Corrupt", "Crash", "Delay", "Drop", "Duplicate", "Event", "Fail",
    "Hold", "InputError", "Partition", "Pass", "Pause", "Reorder", "Reset", "Return", "Revoke",
    "Skew", "Split", "Trace", "Unknown", "Wake", "World", "context", "eventually", "explore",
    "folder", "invariant", "linearizable", "receive", "replay", "scenario", "sometimes",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"worldline.{home}"), name)
                return value
        raise AttributeError(f"module 'worldline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
