"""Taking a role down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from worldline.faults._spans import RoleFault
from worldline.kernel.agenda import DOWN
from worldline.kernel.systems import KILL, POWER
from worldline.model.entries import Entry
from worldline.model.errors import misuse, whole_number
from worldline.model.faults import Effect, span
from worldline.model.targets import PointTarget, Site


@dataclass
class Crash(RoleFault):
    """A role loses its memory and timers. `restart_after` is ticks, a pair, or None for never."""

    restart_after: int | tuple[int, int] | None = None
    _: KW_ONLY
    mid_handler: bool = True  # False keeps only the starts of ticks, as in round-based models.
    how: str | None = None  # For a process: "kill" or "power". By default it is either.
    kind = "crash"
    effect = Effect.KILLS
    status = DOWN
    detail_key = "how"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.how not in (None, KILL, POWER):
            raise misuse(f'how= is "kill" or "power", not {self.how!r}.')
        if isinstance(self.restart_after, tuple | list):
            self.restart_after = span(self.restart_after, "restart_after=", 1)
        elif self.restart_after is not None:
            whole_number(self.restart_after, "restart_after=", 1)

    def covers(self, site: Site) -> bool:
        return self.mid_handler and super().covers(site)

    def output_roles(self, roles: Sequence[str]) -> Sequence[str]:
        return super().output_roles(roles) if self.mid_handler else ()

    def amounts(self, body: Any = None) -> Sequence[Any]:
        if isinstance(self.restart_after, tuple):
            return range(self.restart_after[0], self.restart_after[1] + 1)
        return (self.restart_after,)

    @classmethod
    def detail_of(cls, target: Any) -> PointTarget:
        return PointTarget(cls.struck_role(target), "aftermath", repr(tuple(target)), 1)

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return None if entry.scalar("for") is None else super().read_amount(entry, target)
