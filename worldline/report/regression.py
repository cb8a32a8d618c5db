"""Write failures as a pytest file that a user can commit, and that fails until they are fixed."""

from __future__ import annotations

import os
import pprint
import re
import textwrap
from collections.abc import Sequence

from worldline.search.results import Failure

_HEAD = '''"""Schedules that once failed. Run pytest in the folder where they were found."""

import warnings

import worldline as wl

SCENARIO = {spec!r}


def check(schedule, case):
    result = wl.replay(SCENARIO, schedule, case=case)
    if result.stale:
        warnings.warn("This schedule is stale, so a short search takes its place.", stacklevel=2)
        result = wl.explore(SCENARIO, case=case, branches=200)
    assert result.verdict == "PASS", [each.reason for each in result.failures] or result.unknown
'''
_TEST = """

def test_{name}():
    schedule = (
{schedule}
    )
    check(schedule, {case!r})
"""


def regression(spec: str, failures: Sequence[Failure]) -> str:
    tests = []
    for position, failure in enumerate(failures):
        name = re.sub(r"[^a-z0-9]+", "_", failure.invariant.lower()).strip("_")[:60] or "it"
        schedule = textwrap.indent(
            pprint.pformat(failure.schedule, sort_dicts=False, width=92), " " * 8
        )
        numbered = f"{name}_{position + 1}" if len(failures) > 1 else name
        tests.append(_TEST.format(name=numbered, schedule=schedule, case=failure.case))
    return _HEAD.format(spec=os.path.relpath(spec) if os.path.isabs(spec) else spec) + "".join(
        tests
    )
