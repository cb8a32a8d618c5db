"""A move: the interventions to add to a world, or to change in it, to get the next world."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from worldline.model.interventions import Intervention
from worldline.model.targets import Amount
from worldline.search.guided.candidates import Candidate
from worldline.search.substitutes import Placed


@dataclass(slots=True)
class Move:
    weight: float
    added: tuple[Placed, ...]
    # Its classes, from coarse to fine. Trying a move makes others of its classes less urgent.
    classes: tuple[Hashable, ...] = ()
    replaces: int | None = None  # The position of an intervention to change.
    rest: Iterator[Amount] | None = None  # The amounts to try after this one.

    def following(self) -> Move | None:
        """Return the same move with its next amount, if one is left."""
        for amount in self.rest or ():
            intervention, tick = self.added[0]
            added = ((intervention._replace(amount=amount), tick),)
            weight = self.weight * (1.0 if intervention.is_choice else 0.9)
            return Move(weight, added, self.classes, self.replaces, self.rest)
        return None


def inject_at(candidate: Candidate, amount: Amount, retries: int = 0) -> Placed:
    """Make a candidate's intervention. With `retries`, it is on a later message at that address."""
    target = candidate.target
    if retries:
        target = target._replace(nth=target.nth + retries)
    return Intervention(candidate.kind, target, amount), candidate.tick
