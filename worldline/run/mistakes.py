"""Finds mistakes in a declaration that would let its worlds pass without testing anything."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from types import FunctionType

from worldline.api.world import HANDLERS, Plan, is_process
from worldline.check.judge import Conclusion
from worldline.memory.aliases import Aliases
from worldline.memory.origins import Origin, origin_of
from worldline.model import schemas
from worldline.model.errors import MISSPELT_HANDLER, place
from worldline.model.verdicts import Unknown
from worldline.run.assertions import nested_code

# How alike two names must be, from 0 to 1. `on_messsage` is a slip beside any `on_message`, but
# `on_timeout` only in a role that has no `on_timer`.
NEAR, NEAR_A_MISSING_HANDLER = 0.85, 0.75
_NAME_PATTERN = re.compile(r"_*on_?(%s|\{\w*\})?", re.IGNORECASE)  # As in f"on_{kind}".


def misspelt_handlers(aliases: Aliases) -> Iterator[Conclusion]:
    """Methods that look like a handler, and that no code calls."""
    classes = dict.fromkeys(type(r) for r in aliases.plan.roles.values() if not is_process(r))
    for cls in classes:
        for name, method in _own_methods(cls).items():
            handler = _handler_like(name, cls)
            if handler is not None and not _may_be_called(name, method, aliases):
                where = place(method.__code__.co_filename, method.__code__.co_firstlineno)
                reason = (
                    f"{where}: {cls.__name__}.{name} is not a handler, and nothing calls it. "
                    f"Did you mean {handler!r}? If not, rename or remove it."
                )
                yield Conclusion(MISSPELT_HANDLER, Unknown(reason))


def unknown_filters(plan: Plan) -> Iterator[str]:
    """A reason for each name in `on=` that is not a schema. Call it after the commands have run."""
    for fault in plan.faults:
        for name in fault.named_schemas:
            if not schemas.is_known(name):
                yield schemas.unknown_schema(name, fault.where)


def _own_methods(cls: type) -> dict[str, FunctionType]:
    """The user's methods, less those that a library's base class declares and so may call."""
    own = [base for base in cls.__mro__ if origin_of(base) is Origin.USER]
    declared = {name for base in cls.__mro__ if base not in own for name in vars(base)}
    members = {name: value for base in reversed(own) for name, value in vars(base).items()}
    functions = {name: getattr(value, "__func__", value) for name, value in members.items()}
    return {
        name: function
        for name, function in functions.items()
        if type(function) is FunctionType and name not in declared and name not in HANDLERS
    }


def _handler_like(name: str, cls: type) -> str | None:
    def likeness(handler: str) -> float:
        return SequenceMatcher(None, re.sub("^on_?", "on_", name.lower()), handler).ratio()

    if not name.lower().startswith(("o", "n")):  # `restart` and `_on_start` are helpers.
        return None
    handler = max(HANDLERS, key=likeness)
    least = NEAR if hasattr(cls, handler) else NEAR_A_MISSING_HANDLER
    return handler if likeness(handler) >= least else None


def _may_be_called(name: str, method: FunctionType, aliases: Aliases) -> bool:
    reached = (value for reach in aliases.reaches() for value in reach.objects.values())
    for function in (value for value in reached if type(value) is FunctionType):
        for code in nested_code(function.__code__):
            texts = [text for text in code.co_consts if isinstance(text, str)]
            if name in code.co_names or name in texts or any(map(_NAME_PATTERN.fullmatch, texts)):
                return True
    return _is_in_a_table(method, aliases)


def _is_in_a_table(method: FunctionType, aliases: Aliases) -> bool:
    """Whether a list or a dict that the roles reach holds it, as after a decorator registers it."""
    reached = (value for reach in aliases.reaches() for value in reach.seen.values())
    tables = (value for value in reached if isinstance(value, dict | list | tuple))
    return any(item is method for table in tables for item in gc.get_referents(table))
