"""Alias analysis: which memory is a role's own, and which lies outside every role.

A role's own memory is copied with it. Everything else is fixed: classes, globals, what invariants
hold, and what two roles share. Fixed objects are never copied, and are watched for changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property
from types import CellType, FunctionType
from typing import Any

from worldline.api.context import Context
from worldline.api.scenario import Scenario
from worldline.api.trace import Event
from worldline.api.world import Plan, is_process
from worldline.memory.fingerprint import COMPARES_CONSTANTS
from worldline.memory.layouts import is_code
from worldline.memory.reach import Doubt, Reach, Risk
from worldline.memory.watch import Binding, Watch, class_items
from worldline.model.events import Receipt

# The attributes of events, receipts, ctx and built-in values. "" stands for any other right side.
_BUILT_IN_VALUES = {""}.union(*map(dir, (Event, Receipt, Context, int, BaseException, Enum)))
_BUILT_IN_VALUES = (_BUILT_IN_VALUES | {"value"}) - {"kind"}  # A kind is always the same string.


class Globals:
    """All that a scenario function can reach before it is called, and so what outlives a world."""

    def __init__(self, scenario: Scenario) -> None:
        self._roots = (scenario.function, scenario.cases)
        self.watch = Watch()
        self.seen: dict[int, Any] = {}
        self.imports_late = False  # Whether a declaration may load more of the user's code.
        self._bindings: dict[Any, Binding] = {}
        self.survey()

    def survey(self) -> None:
        reach = Reach(self._roots)
        self.imports_late = reach.imports_late
        classes = [class_items(x) for x in reach.objects.values() if isinstance(x, type)]
        # Everything that the code can read, for telling whether it is still the same scenario.
        self.values = [*self._roots, *reach.values, *(v for c in classes for v in c.values())]
        self.seen |= reach.seen | reach.collectors
        self.collectors = {k: v for k, v in reach.collectors.items() if k not in reach.objects}
        self._watch(reach)

    def adopt(self, aliases: Aliases) -> None:
        """Watch one declaration's objects too. A library may hand the same ones to the next."""
        for reach in aliases.reaches():
            self._watch(reach)

    def _watch(self, reach: Reach) -> None:
        names = [self._bindings.setdefault(key, name) for key, name in reach.bindings.items()]
        self.watch.add([*reach.objects.values(), *names])
        if reach.may_unfreeze:
            self.watch.add(reach.frozen)

    def reaches(self, value: Any) -> bool:
        if type(value) is Binding:
            return (id(value.names), value.name) in self._bindings
        return id(value) in self.seen


def _may_be_self(cls: type) -> bool:
    """Whether a method can be given the class itself, under any name."""
    methods = (value for base in cls.__mro__ for value in vars(base).values())
    return type(cls) is not type or any(type(method) is classmethod for method in methods)


class Aliases:
    def __init__(self, plan: Plan, before: Globals) -> None:
        self.plan, self._before = plan, before
        stop = before.seen.keys() | map(id, plan.roles.values())
        self._own = {
            name: Reach([role], plan.lines[name], shallow=True, stop=stop)
            for name, role in plan.roles.items()
        }
        by_roots: dict[frozenset[int], Reach] = {}  # Roles of one class reach the same code.
        self._beyond: dict[str, Reach] = {}
        for name, own in self._own.items():
            if (key := frozenset(own.beyond)) not in by_roots:
                by_roots[key] = Reach([])
                by_roots[key].extend(own.beyond.values())
            self._beyond[name] = by_roots[key]
        self._given = Reach([plan.facts, [vars(fault) for fault in plan.faults]])
        self._checks = Reach([invariant.check for invariant in plan.invariants])
        self._code = [*by_roots.values(), self._given]
        self._outside = self._find_outside()
        reaches = [*self._code, self._checks, self._outside]
        # The ids of what must not be copied.
        self.fixed: dict[int, Any] = {}
        for reach in (*self._own.values(), *reaches):
            self.fixed |= reach.collectors
        for reach in reaches:
            self.fixed |= reach.objects
        # A role that something else holds cannot be replaced by a copy.
        held = Counter(map(id, plan.roles.values()))
        self.exposed = [
            name
            for name, role in plan.roles.items()
            if id(role) in self.fixed or id(role) in before.seen or held[id(role)] > 1
        ]
        watched = {k: v for r in self.reaches() for k, v in r.objects.items() if k in self.fixed}
        self.outside = Watch([*watched.values(), *self._bindings()])
        # The part of `outside` that is likely to change. It is small enough to check at each crash.
        self.variables = Watch([*self._changeable(watched), *self._bindings()])
        self.channels = Watch(self._channels())

    def _find_outside(self) -> Reach:
        """The data that a role holds and that is not its alone."""
        owners = Counter(key for own in self._own.values() for key in own.objects)
        collected = {
            k for r in (*self._own.values(), *self._code, self._checks) for k in r.collectors
        }
        return Reach(
            value
            for own in self._own.values()
            for key, value in own.objects.items()
            if owners[key] > 1 or key in collected
        )

    def reaches(self) -> list[Reach]:
        return [*self._own.values(), *self._code, self._checks, self._outside]

    def _bindings(self) -> list[Binding]:
        return [*{k: name for r in self.reaches() for k, name in r.bindings.items()}.values()]

    # What roles share

    def _keys(self, role: str) -> set[int]:
        return self._own[role].objects.keys() | self._beyond[role].objects.keys()

    @cached_property
    def shared(self) -> dict[int, list[str]]:
        """For the id of each object that several roles reach, those roles."""
        owners: dict[int, list[str]] = {}
        for role in self.plan.roles:
            for key in self._keys(role):
                owners.setdefault(key, []).append(role)
        return {key: roles for key, roles in owners.items() if len(roles) > 1}

    def sharers(self, value: Any) -> list[str]:
        """The roles that reach an object or a global, if several do."""
        if type(value) is not Binding:
            return self.shared.get(id(value), [])
        key = (id(value.names), value.name)
        roles = [r for r in self._own if key in self._own[r].names or key in self._beyond[r].names]
        return roles if len(roles) > 1 else []

    def _channels(self) -> list[Any]:
        """What roles share and are likely to change. It is small enough to check at each step."""
        names = [name for name in self._bindings() if self.sharers(name)]
        return [*names, *self._changeable(self.shared)]

    def _changeable(self, keys: Iterable[int]) -> Iterator[Any]:
        """Of these fixed objects, the data, and the classes and variables that code assigns to."""
        anywhere = {name for reach in self.reaches() for name in reach.stores}
        elsewhere = {name for reach in self.reaches() for name in reach.stores_elsewhere}
        functions = [value for value in self.fixed.values() if type(value) is FunctionType]
        unused = {id(vars(function)) for function in functions if not vars(function)}
        for key in [key for key in keys if key not in unused]:
            value = self.fixed[key]
            if isinstance(value, type):
                is_body = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
                stored = anywhere if _may_be_self(value) else elsewhere
                if not is_body and not stored.isdisjoint(class_items(value)):
                    yield value
            elif type(value) is CellType:
                if key in self._rebound_cells:
                    yield value
            elif (
                type(value) is not FunctionType and not is_code(value) and type(value) is not object
            ):
                yield value

    @cached_property
    def lasting(self) -> list[tuple[Any, frozenset[str]]]:
        """What may change, and would outlast the crash of a role that uses it; with those roles.

        That is what a role shares with another or with an invariant, and a plain role's globals.
        """
        users: dict[Any, list[str]] = {}
        values: dict[Any, Any] = {(id(name.names), name.name): name for name in self._bindings()}
        for role, own in self._own.items():
            reaches = (own, self._beyond[role])
            opaque = {
                id(d.value): d.value for r in reaches for d in r.doubts if d.value is not None
            }
            values |= opaque
            for key in {k for r in reaches for k in (*r.objects, *r.collectors, *r.names, *opaque)}:
                users.setdefault(key, []).append(role)
        read = {key for reach in self.reaches() for key in reach.objects if key in self.fixed}
        read -= {key for role in self.exposed for key in self._own[role].objects}
        values |= {id(value): value for value in self._changeable(read)}
        checks = self._checks
        judged = {*checks.objects, *checks.names, *(id(doubt.value) for doubt in checks.doubts)}
        return [
            (values[key], frozenset(roles))
            for key, roles in users.items()
            if key in values
            and (
                len(roles) > 1
                or key in judged
                or (self._before.reaches(values[key]) and not is_process(self.plan.roles[roles[0]]))
            )
        ]

    @cached_property
    def _rebound_cells(self) -> set[int]:
        return {key for reach in self.reaches() for key in reach.rebound_cells}

    def may_share(self) -> bool:
        """False if no code looks able to change anything that two roles reach."""
        changes_classes = any(reach.changes_classes for reach in self.reaches())
        return bool(self.channels) or (changes_classes and bool(self.shared))

    def sharing_roles(self) -> list[str]:
        """The roles that share data with another, including objects that cannot be read."""
        found = {role for value in self._channels() for role in self.sharers(value)}
        holders: dict[int, set[str]] = {}
        for role in self._own:
            for doubt in (*self._own[role].doubts, *self._beyond[role].doubts):
                if doubt.value is not None:
                    holders.setdefault(id(doubt.value), set()).add(role)
        return sorted(found.union(*(roles for roles in holders.values() if len(roles) > 1)))

    # What a crash loses

    def kept_by(self, role: str) -> dict[int, Any]:
        """The objects that survive a role's crash. The role's own object never does."""
        if role not in self.exposed:
            return self.fixed
        own = id(self.plan.roles[role])
        others = [value for name, value in self.plan.roles.items() if name != role]
        checks = [invariant.check for invariant in self.plan.invariants]
        beyond = [value for key, (value, _) in self._own[role].beyond.items() if key != own]
        if own in self._before.seen:
            beyond = [value for value in beyond if is_code(value)]
        reach = Reach([[others, checks, beyond]], stop={own})
        return reach.objects | reach.collectors | self._own[role].collectors

    @cached_property
    def globals_of(self) -> dict[str, tuple[list[Any], list[Any]]]:
        """For each role, the modules' state that it can read: its own, and what it shares."""
        found = {}
        for role, own in self._own.items():
            used = Reach([*own.values, *self._beyond[role].values])
            keys = own.names | self._beyond[role].names
            names = [name for name in self._bindings() if (id(name.names), name.name) in keys]
            state = [
                *(value for key, value in used.objects.items() if key in self._before.seen),
                *names,
            ]
            is_shared = [
                bool(self.sharers(value))
                or id(value) in self._checks.objects
                or (type(value) is Binding and (id(value.names), value.name) in self._checks.names)
                for value in state
            ]
            found[role] = (
                [value for value, shared in zip(state, is_shared, strict=True) if not shared],
                [value for value, shared in zip(state, is_shared, strict=True) if shared],
            )
        return found

    def is_self_contained(self) -> bool:
        """Whether all that roles reach is their own, or was there before the declaration."""
        reaches = (*self._own.values(), *self._beyond.values())
        reached = {key for r in reaches for key in (*r.objects, *r.collectors) if key in self.fixed}
        return not self.exposed and reached <= self._before.seen.keys()

    def private_to(self, role: str) -> list[Any]:
        """What the declaration made for this role alone, such as a variable of its class."""
        found = self._beyond[role].objects
        others = (self.shared, self._before.seen, self._checks.objects, self._own[role].objects)
        return [value for key, value in found.items() if not any(key in ids for ids in others)]

    # What could not be captured

    def doubts(self) -> Iterator[tuple[Doubt, bool]]:
        """Each doubt, and whether it remains even if the world is declared afresh."""
        stores = {k: line for reach in reversed(self.reaches()) for k, line in reach.stores.items()}
        for reach in self.reaches():
            for doubt in reach.doubts:
                if doubt.risk is Risk.LIBRARY and reach is self._checks:
                    continue  # No role can put anything there for the invariant to find.
                if doubt.risk is Risk.UNRESTORED and id(doubt.value) not in self.fixed:
                    continue
                lasting = doubt.risk in (Risk.LIBRARY, Risk.REFLECTION) or (
                    doubt.value is not None and id(doubt.value) in self._before.seen
                )
                yield doubt._replace(line=stores.get(doubt.attribute or "", doubt.line)), lasting
        for name, line in self.compared.items():
            if name in _BUILT_IN_VALUES or any(
                name in reach.constant_attributes for reach in self.reaches()
            ):
                yield Doubt(Risk.IDENTITY, COMPARES_CONSTANTS, line), False
        for name in self.exposed:
            what = f"gives the object of role {name!r} to another role, or to an invariant"
            yield Doubt(Risk.UNCOPIED, what, self.plan.lines[name]), False

    @cached_property
    def compared(self) -> dict[str, str]:
        """The attributes on the right of an `is`. Each must only ever hold what has an identity."""
        return {name: line for reach in self.reaches() for name, line in reach.compared.items()}

    @property
    def collectors(self) -> list[Any]:
        return [value for reach in self.reaches() for value in reach.collectors.values()]

    @property
    def uses_sets(self) -> bool:
        """A fault's own sets of role names do not count."""
        settings = [
            v for f in self.plan.faults for v in vars(f).values() if type(v) is not frozenset
        ]
        reaches = [reach for reach in self.reaches() if reach is not self._given]
        return any(reach.uses_sets for reach in (*reaches, Reach([self.plan.facts, settings])))

    @property
    def checked_attributes(self) -> set[str]:
        """The attributes that invariants mention, with those of the methods that they call."""
        found = set(self._checks.loads)
        classes = {type(role) for role in self.plan.roles.values()}
        methods = [getattr(cls, name, None) for cls in classes for name in found]
        return found | Reach(methods).loads
