"""Killing one process of a command, as Linux does when memory runs out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._spans import RoleFault
from worldline.model.actions import OOM, Action, KillOne
from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.targets import Amount, Site, Target, Touched, struck_role


@dataclass
class OutOfMemory(RoleFault):
    """What `Crash(how="oom")` makes. Which process dies is a choice that costs no budget."""

    kind = OOM
    lasting = False
    needs = Touched.CHANGED
    needs_supervisor = True

    def describe(self) -> str:
        filters = super().describe().partition("(")[2]
        return f"Crash(how='oom'{'' if filters == ')' else ', '}{filters}"

    @classmethod
    def apply(cls, site: Site, amount: Amount, declared: Sequence[Fault]) -> Sequence[Action]:
        return [KillOne(struck_role(site.target))]

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return None

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {}

    @classmethod
    def span_words(cls, who: str, when: str, amount: Amount, unit: str) -> str:
        return f"kill one process of {who} {when}, for lack of memory"
