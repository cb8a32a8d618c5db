"""Spending the rest of the budget at once, at random, on what matters and lies close together.

This is for faults that show nothing until they meet.
"""

from __future__ import annotations

from collections import Counter
from random import Random
from typing import Any

from worldline.model.faults import Effect
from worldline.model.targets import Target
from worldline.search.guided.candidates import Candidate, Candidates
from worldline.search.guided.moves import Move, Strike, strike


class Havoc:
    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.best = candidates.best
        sizes = Counter((candidate.kind, candidate.sort) for candidate in self.best)
        self.weights = [x.score**1.5 / sizes[x.kind, x.sort] ** 0.5 for x in self.best]
        self.rank = {tick: n for n, tick in enumerate(sorted({x.tick for x in self.best}))}

    def draw(self, random: Random) -> Move | None:
        best, weights = self.best, self.weights
        *room, total = self.candidates.room
        if total > 3:
            total = min(total, random.choice((2, 3, 3, 4, 5, total)))
        strikes: dict[Target, Strike] = {}
        last: Candidate | None = None
        for _ in range(total + sum(candidate.fault < 0 for candidate in best)):
            weights = [
                0.0
                if x.target in strikes or (x.fault >= 0 and not (total and room[x.fault]))
                else weight * (self._closeness(last, x) if last else 1.0)
                for weight, x in zip(weights, best, strict=True)
            ]
            if not any(weights):
                break
            last = random.choices(best, weights)[0]
            amount, count = self._amount(last, random), 1
            if last.fault >= 0:
                if (
                    last.effect in (Effect.LOSES, Effect.DELAYS)
                    and last.is_on_message
                    and random.random() < 0.3
                ):
                    count = random.randint(1, min(total, room[last.fault]))
                room[last.fault] -= count
                total -= count
            for retries in range(count):
                found = strike(last, amount, retries)
                strikes[found[0].target] = found
        return Move(0.5, tuple(strikes.values())) if strikes else None

    def _amount(self, candidate: Candidate, random: Random) -> Any:
        draw = random.uniform(0.0 if self.candidates.room[-1] > 1 else 0.45, 1.0)
        if draw > 0.7 or candidate.fault < 0:
            return random.choice(candidate.options)
        telling = self.candidates.amounts(candidate)
        return random.choice(
            telling[: 2 if candidate.effect is Effect.SHIFTS_CLOCK else 1]
            if draw < 0.45
            else telling
        )

    def _closeness(self, a: Candidate, b: Candidate) -> float:
        messages = a.is_on_message and b.is_on_message
        related = messages and a.subject == b.subject
        copies = related and a.target.schema == b.target.schema
        near = 4.0 / (1 + abs(self.rank[a.tick] - self.rank[b.tick]) / 2)
        return (1.0 + near) * (3.0 if copies else 2.0 if related else 1.0)
