"""Letting the next message on a link overtake."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import MessageFault
from worldline.model.actions import Action, Park
from worldline.model.faults import Fault, Impact
from worldline.model.targets import Site


@dataclass
class Reorder(MessageFault):
    """The message arrives just after the next one on its link."""

    kind = "reorder"
    impact = Impact.REORDERS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return not site.ordered

    @classmethod
    def apply(cls, site: Site, amount: None, declared: Sequence[Fault]) -> Sequence[Action]:
        return [Park()]
