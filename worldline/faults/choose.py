"""An input that the scenario leaves to the search."""

from __future__ import annotations

from typing import Any

from worldline.model.entries import Entry
from worldline.model.faults import Fault
from worldline.model.interventions import CHOOSE
from worldline.model.targets import ChoiceTarget, Target


class Choose(Fault):
    """It is never allowed by name: `world.choose` declares it, and reads it from the schedule."""

    kind = CHOOSE

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return ChoiceTarget(entry.text("name"))

    @classmethod
    def write_target(cls, target: ChoiceTarget) -> dict[str, Any]:
        return {"name": target.name}

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.value("value")

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"value": amount}

    @classmethod
    def words(cls, target: ChoiceTarget, amount: Any, unit: str) -> str:
        return f"choose {target.name} = {amount!r}"
