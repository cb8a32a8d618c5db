"""Losing a message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import MessageFault
from worldline.model.actions import Action, Lose
from worldline.model.faults import Fault, Impact
from worldline.model.targets import Site


@dataclass
class Drop(MessageFault):
    """The message never arrives."""

    kind = "drop"
    impact = Impact.LOSES

    @classmethod
    def apply(cls, site: Site, amount: None, declared: Sequence[Fault]) -> Sequence[Action]:
        return [Lose()]
