"""Name the rules that a reviewer can waive, and how evidence records a waiver."""

from __future__ import annotations

ASSERTIONS, TARGETS, PENDING, PROGRESS = RULES = (
    "assertions_kept",
    "faults_strike",
    "nothing_put_off",
    "progress_kept",
)
# Each starts an assumption, which `authorize` checks against its own policy.
WAIVED, UNDER_TEST = "waived: ", "under test: "


def how_to_allow(rule: str) -> str:
    return f'If that is meant, a reviewer can add allow = ["{rule}"] to the policy.'
