"""Failures as a pytest file that a user can commit. It fails until they are fixed."""

from __future__ import annotations

import os
import pprint
import re
import textwrap
from collections.abc import Sequence

from worldline.search.results import Failure

_HEAD = '''"""Schedules that once failed. Run pytest in the folder where they were found."""

import worldline as wl

SCENARIO = {spec!r}
'''
_TEST = """

def test_{name}():
    schedule = (
{schedule}
    )
    result = wl.replay(SCENARIO, schedule, case={case!r})
    assert result.verdict == "PASS", [each.reason for each in result.failures] or result.unknown
"""


def regression(spec: str, failures: Sequence[Failure]) -> str:
    tests = []
    for position, failure in enumerate(failures):
        name = re.sub(r"[^a-z0-9]+", "_", failure.invariant.lower()).strip("_")[:60] or "it"
        schedule = textwrap.indent(
            pprint.pformat(failure.schedule, sort_dicts=False, width=92), " " * 8
        )
        numbered = name + f"_{position + 1}" * (len(failures) > 1)
        tests.append(_TEST.format(name=numbered, schedule=schedule, case=failure.case))
    return _HEAD.format(spec=os.path.relpath(spec) if os.path.isabs(spec) else spec) + "".join(
        tests
    )
