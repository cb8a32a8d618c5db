"""A move: what to add to a world, or to change in it, to get the next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from worldline.model.interventions import Intervention
from worldline.search.guided.candidates import Candidate

Strike = tuple[Intervention, int]  # And the earliest tick at which it can apply.


@dataclass(slots=True)
class Move:
    weight: float
    strikes: tuple[Strike, ...]
    # Ever finer classes that it belongs to. Each move tried makes its classmates less urgent.
    classes: tuple[Any, ...] = ()
    replaces: int | None = None  # The position of the intervention that it retunes or leaves out.
    rest: Iterator[Any] | None = None  # The amounts to try after this one.

    def following(self) -> Move | None:
        """The same place, with the next amount."""
        for amount in self.rest or ():
            hit, tick = self.strikes[0]
            strikes = ((hit._replace(amount=amount), tick),)
            weight = self.weight * (1.0 if hit.is_choice else 0.9)
            return Move(weight, strikes, self.classes, self.replaces, self.rest)
        return None


def strike(candidate: Candidate, amount: Any, retries: int = 0) -> Strike:
    """With `retries`, a later message at the same address. One never sent finds no target."""
    target = (
        candidate.target._replace(nth=candidate.target.nth + retries)
        if retries
        else candidate.target
    )
    return Intervention(candidate.kind, target, amount), candidate.tick
