"""pytest's `subtests` inside a world. A subtest that fails ends its world, as an `assert` does."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from worldline.api.invariants import Invariant
from worldline.api.trace import Trace
from worldline.model.outcomes import outcome_of, reason_for
from worldline.model.verdicts import Pass, Unknown, Verdict

INVARIANT = "subtests.run"


@dataclass
class Subtests:
    """The world runs on after a subtest is skipped, and is judged for that at its end."""

    is_judged: bool  # If not, a skip ends the world at once.
    skipped: list[str] = field(default_factory=list)  # A line for each, in this world.
    always_skipped: Collection[str] = ()  # The lines of those that the baseline skips.

    def test(self, msg: str | None = None, **kwargs: Any) -> _Subtest:
        words = [] if msg is None else [str(msg)]
        words += [f"{name}={value!r}" for name, value in kwargs.items()]
        return _Subtest(self, f"subtest [{', '.join(words)}]")

    def invariant(self) -> Invariant:
        """It is UNKNOWN, with a line for each, if subtests were skipped that the baseline runs."""

        def all_ran(trace: Trace) -> Verdict:
            lines = [line for line in self.skipped if line not in self.always_skipped]
            return Unknown("\n".join(lines)) if lines else Pass()

        return Invariant(INVARIANT, "always", all_ran)


@dataclass
class _Subtest:
    subtests: Subtests
    label: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            return False
        if (outcome := outcome_of(error)) and self.subtests.is_judged:
            reason = f"{reason_for(outcome, error)}, in {self.label}"
            self.subtests.skipped.append(" ".join(reason.split()))
            return True
        if isinstance(error, AssertionError):
            error.args = (f"in {self.label}: {error}",)
        return False
