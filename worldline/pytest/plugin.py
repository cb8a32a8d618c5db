"""`@pytest.mark.worldline`: explore a test. Nothing else of Worldline loads until one runs."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

import pytest

_FUNCTION = pytest.StashKey[Any]()
_IS_UNKNOWN = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("worldline")
    group.addoption(
        "--worldline-replay", metavar="SCHEDULE", help="run marked tests under this schedule only"
    )
    group.addoption(
        "--worldline-branches", type=int, metavar="N", help="the most worlds to run for each test"
    )
    group.addoption(
        "--worldline-seed", type=int, metavar="N", help="varies the order of the search"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "worldline(*faults, **options): explore this test under faults"
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    # pytest-asyncio swaps a coroutine function for a wrapper when the test runs.
    if isinstance(item, pytest.Function) and item.get_closest_marker("worldline"):
        item.stash[_FUNCTION] = item.obj


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # Other plugins, and unittest, have their own ways to call a test. All start from `runtest`.
    if isinstance(item, pytest.Function) and (marker := item.get_closest_marker("worldline")):
        item.runtest = functools.partial(_explore, item, marker)  # type: ignore[method-assign]


def _explore(item: pytest.Function, marker: pytest.Mark) -> None:
    from worldline.pytest.marked_test import run_marked

    problem = run_marked(item, item.stash.get(_FUNCTION, item.obj), marker)
    item.stash[_IS_UNKNOWN] = problem is not None and problem.is_unknown
    if problem is not None:
        raise problem.error


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """An xfail mark expects a failure, and UNKNOWN is not one."""
    report = yield
    if report.when == "call" and item.stash.get(_IS_UNKNOWN, False) and hasattr(report, "wasxfail"):
        report.outcome = "failed"
        del report.wasxfail
    return report


@pytest.fixture(name="world")
def _world(request: pytest.FixtureRequest) -> None:
    """Each world of the search gets its own, in place of this."""
    if request.node.get_closest_marker("worldline") is None:
        pytest.fail("the world fixture needs @pytest.mark.worldline", pytrace=False)
