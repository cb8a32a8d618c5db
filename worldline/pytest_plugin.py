"""`@pytest.mark.worldline`: explore a test. Nothing else of Worldline loads until one runs."""

from __future__ import annotations

import functools
from typing import Any

import pytest

_FUNCTION = pytest.StashKey[Any]()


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
    from worldline.pytest_run import run_marked

    problem = run_marked(item, item.stash.get(_FUNCTION, item.obj), marker)
    if isinstance(problem, BaseException):
        raise problem
    if problem is not None:
        pytest.fail(problem, pytrace=False)


@pytest.fixture(name="world")
def _world(request: pytest.FixtureRequest) -> None:
    """Each world of the search gets its own, in place of this."""
    if request.node.get_closest_marker("worldline") is None:
        pytest.fail("the world fixture needs @pytest.mark.worldline", pytrace=False)
