"""`pytest.skip` and `pytest.xfail` inside a world. They make that world UNKNOWN."""

from __future__ import annotations

import re
import sys

from worldline.model.errors import origin

SKIPPED, XFAILED = "test.skipped", "test.xfailed"
_CALLS = {SKIPPED: "pytest.skip", XFAILED: "pytest.xfail"}


def outcome_of(error: BaseException | None) -> str | None:
    """Give SKIPPED or XFAILED if the error is how a test framework says so."""
    pytest, unittest = sys.modules.get("pytest"), sys.modules.get("unittest")
    if unittest is not None and isinstance(error, unittest.SkipTest):
        return SKIPPED
    if pytest is not None and isinstance(error, pytest.skip.Exception):
        return SKIPPED
    if pytest is not None and isinstance(error, pytest.xfail.Exception):
        return XFAILED
    return None


def is_outcome(error: BaseException | None) -> bool:
    return outcome_of(error) is not None


def reason_for(outcome: str, error: BaseException) -> str:
    """Write the reason for the UNKNOWN. Only text comes back from a child process."""
    return f"{_CALLS[outcome]} at {origin(error)}: {error}"


def read_reason(reason: str) -> tuple[str | None, str]:
    """Give the outcome and the test's own words, if `reason_for` wrote the reason."""
    for outcome, call in _CALLS.items():
        if found := re.fullmatch(rf"{re.escape(call)} at .*?: (.*)", reason, re.DOTALL):
            return outcome, found[1]
    return None, reason
