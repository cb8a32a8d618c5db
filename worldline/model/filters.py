"""The filters that every fault takes, such as `on=` and `until=`, and what they let through."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import ClassVar

from worldline.model.errors import caller, misuse, whole_number
from worldline.model.segments import frame_of
from worldline.model.targets import FOREVER, MessageTarget, Site, role_of
from worldline.model.values import Body, Value, is_of, schema_name, schemas_of, show, subject_of


def listed(value: Value, what: str) -> tuple[Value, ...]:
    if isinstance(value, str | type):
        return (value,)
    if not isinstance(value, Iterable):
        raise misuse(f"{what} must be a list, not {value!r}.")
    return tuple(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)


def span(value: Value, what: str, least: int) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise misuse(f"{what} must be a pair (first, last), not {value!r}.")
    first = whole_number(value[0], f"the start of {what}", least)
    return first, whole_number(value[1], f"the end of {what}", first)


def link_name(link: Sequence[str]) -> str:
    return f"{link[0]} → {link[1]}"


def is_selected(body: Body, schemas: Collection[str] | None, glob: str | None) -> bool:
    """Whether `on=` and `subject=` let a body through. A name also matches its subclasses."""
    is_named = schemas is not None and type(body).__name__ in schemas
    if not (schemas is None or is_named or is_of(body, schemas)):
        return False
    if not glob:
        return True
    frame = frame_of(body)
    subjects = [*frame.subjects] if frame else []
    if (frame is None or is_named) and (own := subject_of(body)) is not None:
        subjects.append(str(own))
    return any(subject == glob or fnmatchcase(subject, glob) for subject in subjects)


@dataclass(kw_only=True)
class Filters:
    on: Value = None
    subject: str | None = None
    links: Value = None
    roles: Value = None
    until: int | None = None
    between: tuple[int, int] | None = None
    at_most: int | None = None

    unused: ClassVar[tuple[str, ...]] = ("roles",)  # A fault refuses these filters.
    spared = frozenset[str]()
    last_start = FOREVER  # The world's `heal` lowers it.

    def __post_init__(self) -> None:
        self.where = caller()
        for name in (*self.unused, "subject") if "on" in self.unused else self.unused:
            if getattr(self, name) is not None:
                raise misuse(f"{type(self).__name__} has no use for {name}=. Remove it.")
        self.named_schemas: tuple[str, ...] = ()  # Those of `on=` that were given as text.
        if self.on is not None:
            schemas = listed(self.on, "on=")
            if not all(isinstance(schema, str | type) for schema in schemas):
                raise misuse(f"on= takes body classes, such as on=[Report], not {self.on!r}.")
            self.on = tuple(sorted(map(schema_name, schemas)))
            self.named_schemas = tuple(schema for schema in schemas if isinstance(schema, str))
        if self.subject is not None and not (isinstance(self.subject, str) and self.subject):
            raise misuse(f'subject= takes one glob, such as "POST /orders*", not {self.subject!r}.')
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

    @property
    def names_bodies(self) -> bool:
        """Whether it strikes only some bodies, and so no site that has none."""
        return self.on is not None or self.subject is not None

    def window(self, last: int) -> range:
        """The ticks, up to `last`, that the time filters let through."""
        first, end = self.between or (0, last)
        last = min(last, self.last_start)
        return range(first, min(end, last, last if self.until is None else self.until - 1) + 1)

    def in_time(self, tick: int) -> bool:
        if tick > self.last_start or (self.until is not None and tick >= self.until):
            return False
        return self.between is None or self.between[0] <= tick <= self.between[1]

    def takes(self, body: Body) -> bool:
        return not self.names_bodies or is_selected(body, self.on, self.subject)

    def takes_role(self, role: str) -> bool:
        return role not in self.spared if self.roles is None else role in self.roles

    def named_roles(self) -> list[str]:
        return [*(self.roles or ()), *(role for link in self.links or () for role in link)]

    def names(self) -> list[str]:
        """The names in its filters, each of which some world should match."""
        bodies = [*(self.on or ()), *([self.subject] if self.subject else ())]
        return [*bodies, *map(link_name, self.links or ()), *(self.roles or ())]

    def names_at(self, site: Site) -> Iterator[str]:
        """The names that a site answers to."""
        target = site.target
        if site.body is not None:
            yield from schemas_of(site.body)
            if self.subject and self.takes(site.body):
                yield self.subject
        if isinstance(target, MessageTarget):
            yield link_name(target.link)
        if role := role_of(target):
            yield role

    def describe(self) -> str:
        """The fault as a bound of the search."""
        settings = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        own = len(fields(Filters))
        given = [f"{k}={show(v)}" for k, v, d in settings[own:] + settings[:own] if v != d]
        return f"{type(self).__name__}({', '.join(given)})"
