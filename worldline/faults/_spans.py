"""What the faults that last for a span of ticks have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from worldline.faults._messages import named
from worldline.kernel.agenda import DOWN, PAUSED, UNBORN, Cut
from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.errors import whole_number
from worldline.model.faults import Effect, Fault, Link, link_name, listed, ticks
from worldline.model.targets import FOREVER, MessageTarget, OutputTarget, Site, Target, TickTarget


class SpanFault(Fault):
    lasting = True

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.number("for", 1)

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"for": amount}

    @classmethod
    def span_words(cls, who: str, when: str, amount: int | None, unit: str) -> str:
        length = "for good" if amount is None else f"for {ticks(amount, unit)}"
        return f"{cls.kind} {who} {when}, {length}"


@dataclass
class BoundedSpanFault(SpanFault):
    up_to: int
    _: KW_ONLY
    at_least: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number(self.up_to, f"{type(self).__name__}(up_to=)", self.at_least)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(self.at_least, self.up_to + 1)


@dataclass(kw_only=True)
class LinkFault(BoundedSpanFault):
    """Strikes each of `links`; or all of them `together`; or cuts each of `roles` off.

    Its `who` is a pair: the links, and the schemas that it is limited to.
    """

    both_ways: bool = False
    together: bool = False
    effect = Effect.CUTS
    unused = ()
    loses: ClassVar[bool]
    isolates_by_default: ClassVar[bool]  # With no filter: cut off a role, or strike one link.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.roles is not None:
            self.roles = tuple(s if isinstance(s, str) else listed(s, "roles=") for s in self.roles)

    def spots(self, roles: Sequence[str]) -> list[Any]:
        pairs = [(a, b) for a in roles for b in roles if a != b]
        links = pairs if self.links is None else self.links
        if self.roles is not None or (self.links is None and self.isolates_by_default):
            sides = [set(listed(side, "roles=")) for side in self.roles or roles]
            groups = [[(a, b) for a, b in links if (a in s) != (b in s)] for s in sides]
        else:
            groups = [list(links)] if self.together else [[link] for link in links]
        if self.both_ways:
            groups = [group + [(b, a) for a, b in group] for group in groups]
        cuts = dict.fromkeys(tuple(sorted(set(group))) for group in groups if group)
        return [(cut, self.on or ()) for cut in cuts]

    def named_roles(self) -> list[str]:
        return [role for side in super().named_roles() for role in listed(side, "roles=")]

    def names(self) -> list[str]:
        return [name for side in super().names() for name in listed(side, "roles=")]

    def matches(self, site: Site, spots: Sequence[Any]) -> bool:
        """A cut has something to act on only where a message crosses it."""
        target = site.target
        return (
            type(target) is MessageTarget
            and site.tick >= (self.between or (0,))[0]
            and (self.until is None or site.tick < self.until + self.up_to - 1)
            and (self.between is None or site.tick < self.between[1] + self.up_to)
            and self.takes(site.body)
            and any(target.link in links for links, _ in spots)
        )

    def names_at(self, site: Site) -> Iterator[str]:
        target: Any = site.target
        yield from (*super().names_at(site), target.sender, target.to)
        if self.both_ways:
            yield link_name((target.to, target.sender))

    @classmethod
    def opens_at(cls, kernel: Kernel, who: Any) -> int:
        return 0 if all(role in kernel.hosts for link in who[0] for role in link) else FOREVER

    @classmethod
    def apply(cls, kernel: Kernel, target: TickTarget, amount: int, message: None) -> None:
        links, schemas = target.who
        kernel.cut(Cut(links, schemas, cls.loses, kernel.now + amount))

    @classmethod
    def struck_links(cls, target: TickTarget) -> Sequence[Link]:
        links: Sequence[Link] = target.who[0]
        return links

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return TickTarget(entry.number("at", 0), cls.kind, (entry.links(), entry.schemas()))

    @classmethod
    def write_target(cls, target: TickTarget) -> dict[str, Any]:
        links, schemas = target.who
        entry = {"links": [list(link) for link in links], "at": target.at}
        return entry | {"on": list(schemas)} if schemas else entry

    @classmethod
    def words(cls, target: TickTarget, amount: int, unit: str) -> str:
        links = ", ".join(map(link_name, cls.struck_links(target)))
        return cls.span_words(links, f"at {target.at}", amount, unit)


class RoleFault(SpanFault):
    """Strikes at the start of a tick, or just after an output. `on=` keeps only outputs."""

    unused = ("links",)
    spares_servers = True
    status: ClassVar[str]

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is OutputTarget
            and self.takes_role(target.role)
            and self.takes(site.body)
            and self.in_time(site.tick)
        )

    def spots(self, roles: Sequence[str]) -> list[Any]:
        return [] if self.on is not None else [*self._struck(roles)]

    def output_roles(self, roles: Sequence[str]) -> Sequence[str]:
        return self._struck(roles)

    def _struck(self, roles: Sequence[str]) -> Sequence[str]:
        return [*filter(self.takes_role, roles)] if self.roles is None else self.roles

    @classmethod
    def opens_at(cls, kernel: Kernel, who: str) -> int:
        """A role that is away returns after the faults of its last tick, so one tick is added."""
        if who not in kernel.hosts or who in kernel.exited:
            return FOREVER
        absence = kernel.away.get(who)
        if absence is UNBORN:  # It may start at any later tick.
            return kernel.now + 1
        if absence is None or (absence.status == PAUSED and cls.status == DOWN):
            return 0
        return FOREVER if absence.until is None else absence.until + 1

    @classmethod
    def apply(cls, kernel: Kernel, target: Any, amount: int | None, message: None) -> None:
        kernel.halt(cls.struck_role(target), cls.status, amount)

    @classmethod
    def struck_role(cls, target: Any) -> str:
        role: str = target.who if type(target) is TickTarget else target.role
        return role

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        if "after" not in entry:
            return TickTarget(entry.number("at", 0), cls.kind, entry.text("role"))
        if entry.text("after") not in ("send", "decide", "disk", "file"):
            raise entry.wrong("after", '"send", "decide", "disk" or "file"')
        after, to, schema, subject = map(entry.scalar, ("after", "to", "schema", "subject"))
        return OutputTarget(entry.text("role"), after, to, schema, subject, entry.nth())

    @classmethod
    def write_target(cls, target: Any) -> dict[str, Any]:
        if type(target) is TickTarget:
            return {"role": target.who, "at": target.at}
        return dict(zip(("role", "after", "to", "schema", "subject", "nth"), target, strict=False))

    @classmethod
    def words(cls, target: Any, amount: int | None, unit: str) -> str:
        if type(target) is TickTarget:
            when = f"at {target.at}"
        elif target.output == "file":
            when = f"just after its {target.subject}" + f" #{target.nth}" * (target.nth > 1)
        elif target.output == "disk":
            when = f"just after it writes {target.subject!r} to disk"
            when += f" (write {target.nth})" * (target.nth > 1)
        else:
            when = f"just after it {target.output}s {named(target)}"
            when += f" to {target.to}" * bool(target.to)
        return cls.span_words(cls.struck_role(target), when, amount, unit)
