"""How strangely a world behaved, beside those that have run."""

from __future__ import annotations

import heapq
from collections import Counter
from typing import Any

from worldline.search.guided.lineage import MATTERS, Lineage
from worldline.search.guided.paths import stable_hash
from worldline.search.guided.profile import Profile

MAX_FEATURES = 500_000
Features = dict[tuple[Any, Any], float]  # A kind of thing that it did, and which: its weight.


class Novelty:
    def __init__(self, baseline: Lineage) -> None:
        self._weights: dict[int, float] = {}  # For each of the baseline's paths.
        for act, weight in zip(baseline.acts, baseline.weight, strict=True):
            self._weights[act.path] = max(weight, self._weights.get(act.path, 0.0))
        self._usual = set(self._features(baseline.profile))
        self._usual.update(("line", line) for path in baseline.profile.paths for line in path.lines)
        self._counts: Counter[Any] = Counter()
        self._variety: Counter[Any] = Counter()

    def _features(self, profile: Profile) -> Features:
        found: Features = {}
        before: dict[str, int] = {}
        decisions = []
        for path in profile.paths:
            if path.name not in self._weights:
                found["path", path.name] = 0.6
                found |= {("line", line): 0.9 for line in path.lines}
        for act in profile.acts:
            weight, role = self._weights.get(act.path, 0.8), act.role
            if weight < MATTERS:
                continue
            found[("path", role), act.path] = 0.4 * weight
            found[("order", role), (before.get(role), act.path)] = 0.25 * weight
            found[("after", before.get(role), act.schema), act.content] = 0.6 * weight
            before[role] = act.path
            if act.schema is not None:
                found[("gets", role, act.schema), act.content] = 0.6 * weight
            for kind, name, text in act.outputs:
                if kind == "decide" and name in profile.judged:
                    decisions.append((role, name, text))
                    found[("decides", name), (role, text)] = 0.8
        found["decisions", stable_hash(decisions)] = 0.5
        found["tally", stable_hash(sorted(decision[:2] for decision in decisions))] = 0.6
        return found

    def appraise(self, profile: Profile, inherited: frozenset[Any]) -> tuple[float, frozenset[Any]]:
        """Its strangeness, and the features that the baseline lacks.

        Rare features count most; but not those of a kind, like a timestamp, that always vary.
        """
        scores, unusual = [], []
        for key, weight in self._features(profile).items():
            if key not in self._usual and (key in self._counts or len(self._counts) < MAX_FEATURES):
                unusual.append(key)
                self._variety[key[0]] += key not in self._counts
                self._counts[key] += 1
                variety = 1 if key[0] == "line" else self._variety[key[0]]
                score = weight / self._counts[key] ** 0.5 / variety**0.25
                scores.append(0.5 * score if key in inherited else score)
        best = heapq.nlargest(3, scores)
        return min(1.0, sum(0.7 * score / 2**n for n, score in enumerate(best))), frozenset(unusual)
