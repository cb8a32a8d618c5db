"""What every kind of fault provides. Each kind is a subclass, in one file under `faults/`.

An instance is a fault that a scenario allows: its filters say where it may strike, and its
amounts how hard. The class methods say what one intervention does, and how it is written. They
need no instance, because a schedule may be replayed outside the declared fault space.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Any, ClassVar

from worldline.model.entries import Entry
from worldline.model.errors import caller, misuse, whole_number
from worldline.model.targets import FOREVER, Site, Target, TickTarget
from worldline.model.values import is_of, schema_name, schemas_of, show

Link = tuple[str, str]


class _Kinds(dict[str, "type[Fault]"]):
    def __missing__(self, kind: str) -> type[Fault]:
        """A built-in kind is loaded when it is first needed, from the file of its name."""
        importlib.import_module(f"worldline.faults.{kind}")
        return dict.__getitem__(self, kind)


KINDS = _Kinds()  # A subclass that sets `kind` is added when it is defined.


class Effect(Enum):
    """What a fault does, in terms that heuristics and reports can use without knowing its kind."""

    LOSES = auto()
    DELAYS = auto()
    REPEATS = auto()
    REORDERS = auto()
    ALTERS = auto()
    CUTS = auto()
    STALLS = auto()
    KILLS = auto()
    INFORMS = auto()
    SHIFTS_CLOCK = auto()
    INTERLEAVES = auto()  # It changes only how a process sees what happens within one tick.
    OTHER = auto()


def listed(value: Any, what: str) -> tuple[Any, ...]:
    if isinstance(value, str | type):
        return (value,)
    if not isinstance(value, Iterable):
        raise misuse(f"{what} must be a list, not {value!r}.")
    return tuple(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)


def span(value: Any, what: str, least: int) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise misuse(f"{what} must be a pair (first, last), not {value!r}.")
    first = whole_number(value[0], f"the start of {what}", least)
    return first, whole_number(value[1], f"the end of {what}", first)


def link_name(link: Sequence[str]) -> str:
    return f"{link[0]} → {link[1]}"


def ticks(count: int, unit: str) -> str:
    if not unit:
        return str(count)
    return f"{count} × {unit}" if unit[0].isdigit() else f"{count} {unit}"


@dataclass(kw_only=True)
class Fault:
    """The filters that all faults share. One that a fault has no use for is refused."""

    on: Any = None
    links: Any = None
    roles: Any = None
    until: int | None = None
    between: tuple[int, int] | None = None
    at_most: int | None = None

    kind: ClassVar[str]
    effect: ClassVar[Effect] = Effect.OTHER
    lasting: ClassVar[bool] = False  # Whether its amount is the number of ticks that it lasts.
    puts_off: ClassVar[bool] = False  # Whether it only sets when one message falls due, by that.
    unused: ClassVar[tuple[str, ...]] = ("roles",)
    # A free kind costs no budget. The kernel offers it as the `variants` of a site.
    is_free: ClassVar[bool] = False
    needs_a_crowd: ClassVar[bool] = False  # Whether it strikes only where a site is `crowded`.
    detail_key: ClassVar[str | None] = None  # With this key, an entry also holds a free fault.

    spares_servers: ClassVar[bool] = False  # Whether it strikes one only if `roles=` names it.
    spared = frozenset[str]()
    last_start = FOREVER  # The world's `heal` lowers it.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        self.where = caller()
        for name in self.unused:
            if getattr(self, name) is not None:
                raise misuse(f"{type(self).__name__} has no use for {name}=. Remove it.")
        if self.on is not None:
            schemas = listed(self.on, "on=")
            if not all(isinstance(schema, str | type) for schema in schemas):
                raise misuse(f"on= takes body classes, such as on=[Report], not {self.on!r}.")
            self.on = tuple(sorted(map(schema_name, schemas)))
        if self.roles is not None:
            self.roles = listed(self.roles, "roles=")
        if self.links is not None:
            links = listed(self.links, "links=")
            if not all(isinstance(link, tuple | list) and len(link) == 2 for link in links):
                raise misuse(f'links= takes pairs, such as [("a", "b")], not {self.links!r}.')
            self.links = tuple(map(tuple, links))
        if self.between is not None:
            self.between = span(self.between, "between=", 0)
        for name, least in (("until", 0), ("at_most", 0), ("up_to", 1), ("at_least", 1)):
            if getattr(self, name, None) is not None or (name == "up_to" and hasattr(self, name)):
                whole_number(getattr(self, name), f"{type(self).__name__}({name}=)", least)

    # Where it may strike

    def covers(self, site: Site) -> bool:
        """Whether the filters let it strike at a message, an output, a point or a clock.

        The model checker relies on three things. The answer does not depend on `nth`. It is False
        outside the time filters. A fault that has `spots` covers only its `output_roles`' outputs.
        """
        return False

    def spots(self, roles: Sequence[str]) -> list[Any]:
        """Each `who` that it can strike at the start of a tick."""
        return []

    def output_roles(self, roles: Sequence[str]) -> Sequence[str]:
        """The roles after whose outputs it can strike."""
        return ()

    def races(self, role: str, tick: int | None = None) -> bool:
        """Whether it lets a role take its inputs in any order, on this tick or on any."""
        return False

    def is_tried_at(self, site: Site) -> bool:
        """Whether a search tries it there. It may cover more, as in a schedule that is replayed."""
        return self.covers(site)

    def could_strike(self, site: Site) -> bool:
        """As `covers`, but also for the start of a tick, where its `who` is a role."""
        target = site.target
        if type(target) is TickTarget:
            return target.who in self.spots([target.who]) and self.in_time(target.at)
        return self.covers(site)

    def window(self, last: int) -> range:
        """The ticks, up to `last`, that the time filters let through."""
        first, end = self.between or (0, last)
        last = min(last, self.last_start)
        return range(first, min(end, last, last if self.until is None else self.until - 1) + 1)

    def in_time(self, tick: int) -> bool:
        if tick > self.last_start or (self.until is not None and tick >= self.until):
            return False
        return self.between is None or self.between[0] <= tick <= self.between[1]

    def takes(self, body: Any) -> bool:
        """Whether `on=` lets this body through. A name also matches its subclasses."""
        return self.on is None or type(body).__name__ in self.on or is_of(body, self.on)

    def takes_role(self, role: str) -> bool:
        return role not in self.spared if self.roles is None else role in self.roles

    def amounts(self, body: Any = None) -> Sequence[Any]:
        """Every amount that it may take, mildest first."""
        return (None,)

    def appeal(self, target: Any) -> float:
        """Below 1 for a place that is worth trying only after the others."""
        return 1.0

    # Whether it found anything to strike

    def named_roles(self) -> list[str]:
        return [*(self.roles or ()), *(role for link in self.links or () for role in link)]

    def names(self) -> list[str]:
        """The names in its filters, each of which some world should match."""
        return [*(self.on or ()), *map(link_name, self.links or ()), *(self.roles or ())]

    def matches(self, site: Site, spots: Sequence[Any]) -> bool:
        """Whether this site shows that it has something to act on. `spots` are its own."""
        if type(site.target) is TickTarget:
            return site.target.who in spots
        return self.covers(site)

    def names_at(self, site: Site) -> Iterator[str]:
        """The names that a site answers to."""
        target: Any = site.target
        if site.body is not None:
            yield from schemas_of(site.body)
        if target.form == "message":
            yield link_name(target.link)
        if role := self.struck_role(target):
            yield role

    def describe(self) -> str:
        """The fault as a bound of the search."""
        settings = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        own = len(fields(Fault))
        given = [f"{k}={show(v)}" for k, v, d in settings[own:] + settings[:own] if v != d]
        return f"{type(self).__name__}({', '.join(given)})"

    # What an intervention does

    @classmethod
    def applies(cls, site: Site, amount: Any) -> bool:
        """Whether it is possible at this site. A schedule written by hand may ask for more."""
        return True

    @classmethod
    def is_offered(cls, site: Site, amount: Any) -> bool:
        """For a free kind: whether the fault space has this amount."""
        return amount in site.variants

    @classmethod
    def detail_of(cls, target: Any) -> Any:
        """The target of the free fault that says how it turns out, if there is one."""
        return None

    @classmethod
    def opens_at(cls, kernel: Any, who: Any) -> int:
        """The first tick at whose start it can strike `who`, if no other fault comes first."""
        return 0

    @classmethod
    def apply(cls, kernel: Any, target: Any, amount: Any, message: Any) -> None:
        """Carry it out through the kernel's methods. `message` is None for any other target."""

    @classmethod
    def struck_role(cls, target: Any) -> str | None:
        """The role that it strikes: for a message, the recipient."""
        role: str | None = target.to if target.form == "message" else getattr(target, "role", None)
        return role

    @classmethod
    def struck_links(cls, target: Any) -> Sequence[Link]:
        """The links that it strikes as a whole."""
        return ()

    # How an intervention is written

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        raise NotImplementedError

    @classmethod
    def write_target(cls, target: Any) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return None

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {}

    @classmethod
    def words(cls, target: Any, amount: Any, unit: str) -> str:
        """For people: `delay Report(track-7), patrol → officer, by 46 s`."""
        raise NotImplementedError
