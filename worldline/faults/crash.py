"""Taking a role down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from worldline.faults._spans import RoleFault
from worldline.faults.oom import OutOfMemory
from worldline.model.actions import DOWN, KILL, OOM, POWER
from worldline.model.entries import Entry
from worldline.model.errors import misuse, whole_number
from worldline.model.faults import Impact
from worldline.model.filters import span
from worldline.model.targets import Amount, PointTarget, Site, Target, Touched, struck_role
from worldline.model.values import Body, Value


@dataclass
class Crash(RoleFault):
    """A role loses its memory and timers. `restart_after` is ticks, a pair, or None for never."""

    restart_after: int | tuple[int, int] | None = None
    _: KW_ONLY
    mid_handler: bool = True  # False keeps only the starts of ticks, as in round-based models.
    how: str | None = None  # For a process: "kill" or "power". By default it is either.
    kind = "crash"
    impact = Impact.KILLS
    status = DOWN
    needs = Touched.CHANGED
    detail_key = "how"

    def __new__(cls, *arguments: Value, **options: Value) -> Value:
        if options.get("how") != OOM:
            return super().__new__(cls)
        if arguments or not {"restart_after", "mid_handler"}.isdisjoint(options):
            raise misuse(
                'how="oom" leaves the command up, so it takes only filters. To start the command '
                "again if its first process dies, give world.command a restart=."
            )
        return OutOfMemory(**{name: value for name, value in options.items() if name != "how"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.how not in (None, KILL, POWER):
            raise misuse(f'how= is "kill", "power" or "oom", not {self.how!r}.')
        if isinstance(self.restart_after, tuple | list):
            self.restart_after = span(self.restart_after, "restart_after=", 1)
        elif self.restart_after is not None:
            whole_number(self.restart_after, "restart_after=", 1)

    def covers(self, site: Site) -> bool:
        return self.mid_handler and super().covers(site)

    def output_roles(self, roles: Sequence[str]) -> Sequence[str]:
        return super().output_roles(roles) if self.mid_handler else ()

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        if isinstance(self.restart_after, tuple):
            return range(self.restart_after[0], self.restart_after[1] + 1)
        return (self.restart_after,)

    @classmethod
    def detail_of(cls, target: Target) -> PointTarget:
        return PointTarget(struck_role(target), "aftermath", repr(tuple(target)), 1)

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return None if entry.scalar("for") is None else super().read_amount(entry, target)
