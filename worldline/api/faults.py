"""The faults that a scenario may allow. Each says where it can strike and how hard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, NamedTuple

from worldline.model.errors import caller, misuse, whole_number
from worldline.model.interventions import Target
from worldline.model.segments import Data, Encrypted, Segment
from worldline.model.values import check_body, check_value, field_names, schema_name, show, token

Link = tuple[str, str]


class Site(NamedTuple):
    """A place in a run where an intervention could apply."""

    target: Target
    tick: int
    sent: int  # When the message left. Otherwise the same as `tick`.
    body: Any = None
    ordered: bool = False  # The link or stream keeps its order.
    crowded: bool = False  # The recipient is a process with another wake-up on this tick.


def _listed(value: Any, what: str) -> tuple[Any, ...]:
    if isinstance(value, str | type):
        return (value,)
    if not isinstance(value, Iterable):
        raise misuse(f"{what} must be a list, not {value!r}.")
    return tuple(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)


def _span(value: Any, what: str, least: int) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise misuse(f"{what} must be a pair (first, last), not {value!r}.")
    first = whole_number(value[0], f"the start of {what}", least)
    return first, whole_number(value[1], f"the end of {what}", first)


@dataclass(kw_only=True)
class Fault:
    """The filters that all faults share. One that a fault has no use for is refused."""

    on: Any = None
    links: Any = None
    roles: Any = None
    until: int | None = None
    between: tuple[int, int] | None = None
    at_most: int | None = None

    unused: ClassVar[tuple[str, ...]] = ("roles",)

    def __post_init__(self) -> None:
        self.where = caller()
        self.kind = type(self).__name__.lower()
        for name in self.unused:
            if getattr(self, name) is not None:
                raise misuse(f"{type(self).__name__} has no use for {name}=. Remove it.")
        if self.on is not None:
            schemas = _listed(self.on, "on=")
            if not all(isinstance(schema, str | type) for schema in schemas):
                raise misuse(f"on= takes body classes, such as on=[Report], not {self.on!r}.")
            self.on = tuple(sorted(map(schema_name, schemas)))
        if self.roles is not None:
            self.roles = _listed(self.roles, "roles=")
        if self.links is not None:
            links = _listed(self.links, "links=")
            if not all(isinstance(link, tuple | list) and len(link) == 2 for link in links):
                raise misuse(f'links= takes pairs, such as [("a", "b")], not {self.links!r}.')
            self.links = tuple(map(tuple, links))
        if self.between is not None:
            self.between = _span(self.between, "between=", 0)
        for name, least in (("until", 0), ("at_most", 0), ("up_to", 1), ("at_least", 1)):
            if getattr(self, name, None) is not None or (
                name in ("up_to",) and hasattr(self, name)
            ):
                whole_number(getattr(self, name), f"{type(self).__name__}({name}=)", least)

    def named_roles(self) -> list[str]:
        return [*(self.roles or ()), *(role for link in self.links or () for role in link)]

    def window(self, last: int) -> range:
        """The ticks, up to `last`, that the time filters let through."""
        first, end = self.between or (0, last)
        return range(first, min(end, last, last if self.until is None else self.until - 1) + 1)

    def covers(self, site: Site) -> bool:
        """Whether the filters let this fault strike at a message, an output or a point."""
        return False

    def spots(self, roles: Sequence[str]) -> list[Any]:
        """Who it can strike at the start of a tick."""
        return []

    def amounts(self, body: Any = None) -> Sequence[Any]:
        """Every amount that it may take, mildest first."""
        return (None,)

    def describe(self) -> str:
        """The fault as a bound of the search."""
        settings = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        own = len(fields(Fault))
        given = [f"{k}={show(v)}" for k, v, d in settings[own:] + settings[:own] if v != d]
        return f"{type(self).__name__}({', '.join(given)})"

    def _in_time(self, tick: int) -> bool:
        if self.until is not None and tick >= self.until:
            return False
        return self.between is None or self.between[0] <= tick <= self.between[1]


class _MessageFault(Fault):
    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            target[0] == "message"
            and (self.on is None or target[3] in self.on)
            and (self.links is None or target[1:3] in self.links)
            and self._in_time(site.sent)
            and self.suits(site)
        )

    def suits(self, site: Site) -> bool:
        """Whether the transport can suffer this fault."""
        return not isinstance(site.body, Segment)


@dataclass
class Drop(_MessageFault):
    """The message never arrives."""


@dataclass
class Delay(_MessageFault):
    """The message arrives 1 to `up_to` ticks late."""

    up_to: int

    def suits(self, site: Site) -> bool:
        return True

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(1, self.up_to + 1)


@dataclass
class Duplicate(_MessageFault):
    """The message arrives on time, and again 1 to `up_to` ticks later."""

    up_to: int = 1

    def suits(self, site: Site) -> bool:
        return not site.ordered

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(1, self.up_to + 1)


@dataclass
class Reorder(_MessageFault):
    """The message arrives just after the next one on its link."""

    def suits(self, site: Site) -> bool:
        return not site.ordered


@dataclass
class Corrupt(_MessageFault):
    """One field of the message is replaced by one of `values`."""

    field: str
    values: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.field, str):
            raise misuse(f"Corrupt takes a field's name first, not {self.field!r}.")
        self.values = _listed(self.values, "Corrupt's values")
        check_value(self.values, "Corrupt's values")

    def suits(self, site: Site) -> bool:
        return super().suits(site) and self.field in field_names(type(site.body))

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return tuple((self.field, token(value)) for value in self.values)


@dataclass
class Split(_MessageFault):
    """A write to a stream is read in two parts."""

    def suits(self, site: Site) -> bool:
        return isinstance(site.body, Data | Encrypted) and len(site.body.payload) > 1

    def amounts(self, body: Any = None) -> Sequence[Any]:
        # The length of ciphertext varies between runs; its five-byte record header does not.
        return range(1, 6 if isinstance(body, Encrypted) else len(body.payload))


@dataclass
class Reset(_MessageFault):
    """A connection is reset just before a write would have arrived."""

    def suits(self, site: Site) -> bool:
        return isinstance(site.body, Data | Encrypted)


@dataclass
class Wake(_MessageFault):
    """One of a process's wake-ups on a tick is put after the others."""

    unused = ()

    def covers(self, site: Site) -> bool:
        target = site.target
        if target[0] == "point":
            wanted = target[2] == "wake" and self.on is None and self.links is None
            return wanted and self._in_time(site.tick) and target[1] in (self.roles or target[1:2])
        return super().covers(site) and target[2] in (self.roles or target[2:3])

    def suits(self, site: Site) -> bool:
        return site.crowded

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return (None,) if body is None else range(1, 3)


@dataclass
class Cancel(Fault):
    """A task is cancelled at an await. `tasks` are task names or coroutine function names."""

    tasks: Any = None
    unused = ("on", "links")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tasks is not None:
            named = [self.tasks] if callable(self.tasks) else _listed(self.tasks, "tasks=")
            self.tasks = tuple(getattr(task, "__name__", task) for task in named)

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            target[0] == "point"
            and target[2] == "cancel"
            and (self.tasks is None or target[3].partition("#")[0] in self.tasks)
            and (self.roles is None or target[1] in self.roles)
            and self._in_time(site.tick)
        )


@dataclass
class Revoke(Fault):
    """At a searched tick, `body` becomes truth and is delivered to `role`."""

    role: str
    body: Any
    unused = ("on", "links", "roles")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_body(self.body)
        if self.at_most is None:
            self.at_most = 1  # A grant is withdrawn once.

    def named_roles(self) -> list[str]:
        return [self.role]

    def spots(self, roles: Sequence[str]) -> list[Any]:
        return [(self.role, show(self.body))]


@dataclass
class Skew(Fault):
    """One role's `ctx.now` is off by up to `up_to` either way, for the whole run."""

    up_to: int
    unused = ("on", "links", "until", "between")

    def covers(self, site: Site) -> bool:
        return site.target[0] == "clock" and (self.roles is None or site.target[1] in self.roles)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return tuple(sign * size for size in range(1, self.up_to + 1) for sign in (1, -1))


@dataclass
class _Spanning(Fault):
    up_to: int
    _: KW_ONLY
    at_least: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number(self.up_to, f"{type(self).__name__}(up_to=)", self.at_least)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(self.at_least, self.up_to + 1)


@dataclass(kw_only=True)
class _LinkFault(_Spanning):
    """Strikes each of `links`; or all of them `together`; or cuts each of `roles` off."""

    both_ways: bool = False
    together: bool = False
    unused = ()

    def spots(self, roles: Sequence[str]) -> list[Any]:
        pairs = [(a, b) for a in roles for b in roles if a != b]
        links = pairs if self.links is None else self.links
        if self.roles is not None or (self.links is None and self.kind == "partition"):
            sides = [set(_listed(side, "roles=")) for side in self.roles or roles]
            groups = [[(a, b) for a, b in links if (a in s) != (b in s)] for s in sides]
        else:
            groups = [list(links)] if self.together else [[link] for link in links]
        if self.both_ways:
            groups = [group + [(b, a) for a, b in group] for group in groups]
        cuts = dict.fromkeys(tuple(sorted(set(group))) for group in groups if group)
        return [(cut, self.on or ()) for cut in cuts]

    def named_roles(self) -> list[str]:
        return [role for side in super().named_roles() for role in _listed(side, "roles=")]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.roles is not None:
            self.roles = tuple(
                s if isinstance(s, str) else _listed(s, "roles=") for s in self.roles
            )


class Hold(_LinkFault):
    """Traffic that falls due during a span is queued, and arrives in order at its end."""


class Partition(_LinkFault):
    """Traffic that falls due during a span is lost. Streams stall instead, as TCP's do."""


class _RoleFault(Fault):
    """Strikes at the start of a tick, or just after an output. `on=` keeps only outputs."""

    unused = ("links",)

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            target[0] == "output"
            and (self.roles is None or target[1] in self.roles)
            and (self.on is None or target[4] in self.on)
            and self._in_time(site.tick)
        )

    def spots(self, roles: Sequence[str]) -> list[Any]:
        return [] if self.on is not None else list(roles if self.roles is None else self.roles)


class Pause(_RoleFault, _Spanning):
    """A role stalls. Its remaining outputs, deliveries and timers follow in order."""


@dataclass
class Crash(_RoleFault):
    """A role loses its memory and timers. `restart_after` is ticks, a pair, or None for never."""

    restart_after: int | tuple[int, int] | None = None
    _: KW_ONLY
    mid_handler: bool = True  # False keeps only the starts of ticks, as in round-based models.

    def covers(self, site: Site) -> bool:
        return self.mid_handler and super().covers(site)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.restart_after, tuple | list):
            self.restart_after = _span(self.restart_after, "restart_after=", 1)
        elif self.restart_after is not None:
            whole_number(self.restart_after, "restart_after=", 1)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        if isinstance(self.restart_after, tuple):
            return range(self.restart_after[0], self.restart_after[1] + 1)
        return (self.restart_after,)
