import shlex
import shutil
import sys

import pytest

SUITE = """
import asyncio, sys
import pytest
import worldline as wl

@pytest.mark.worldline(wl.Cancel())
async def test_breaks():
    steps = []
    async def work():
        await asyncio.sleep(1)
        steps.append(1)
    await asyncio.wait([asyncio.create_task(work())])
    assert steps

@pytest.mark.worldline
@pytest.mark.parametrize("verdict", [wl.Pass(), wl.Unknown("who knows")], ids=["pass", "unknown"])
def test_verdict(world, verdict, tmp_path):
    world.role("a", object())
    world.check(wl.invariant("it")(lambda trace: verdict))

async def test_plain_asyncio():
    await asyncio.sleep(0)
"""


@pytest.fixture
def suite(pytester):
    pytester.makeini("[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")
    pytester.makepyfile(test_it=SUITE)
    return pytester


def test_beside_xdist_and_pytest_asyncio(suite):
    result = suite.runpytest_subprocess("-n", "2")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines_random(
        ["*cancel test's task work#1 at its await 1*", "*UNKNOWN*who knows*"]
    )


def test_the_printed_command_replays_and_a_regression_goes_first(suite):
    lines = suite.runpytest_subprocess("-k", "breaks").stdout.lines
    command = shlex.split(next(line for line in lines if "Replay   pytest" in line))[2:]
    suite.runpytest_subprocess(*command).assert_outcomes(failed=1)
    shutil.copy(command[1].partition("=")[2], suite.mkdir("regressions").joinpath("one.json"))
    (suite.path / "regressions/test_breaks").mkdir()
    (suite.path / "regressions/one.json").rename(suite.path / "regressions/test_breaks/one.json")
    suite.runpytest_subprocess("-k", "breaks").stdout.fnmatch_lines(
        ["*Tried first: the regression one.json*"]
    )


def test_it_loads_nothing_until_used(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it():\n    assert {m for m in sys.modules if"
        " m.startswith(('worldline.', 'simpy'))} == {'worldline.pytest', 'worldline.pytest.plugin'}"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


OTHER_RUNNERS = """
import unittest
import pytest
import worldline as wl

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
@pytest.mark.worldline
async def test_beside_anyio():
    assert wl.context().name == "test"

class Case(unittest.IsolatedAsyncioTestCase):
    @pytest.mark.worldline
    async def test_method(self):
        pass
"""


def test_a_marked_test_is_explored_or_is_an_error(pytester):
    pytester.makepyfile(test_it=OTHER_RUNNERS)
    result = pytester.runpytest_subprocess("-p", "no:asyncio")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*unittest.TestCase cannot be explored*"])


FIXTURES = """
import asyncio, logging
import pytest
import worldline as wl

@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").write_text("opened")
    return tmp_path / "ledger"

async def pay():
    await asyncio.sleep(1)

@pytest.mark.worldline(wl.Cancel())
async def test_each_world_starts_afresh(ledger, caplog):
    assert ledger.read_text() == "opened" and not caplog.records
    ledger.write_text("closed")
    logging.warning("closed")
    await asyncio.wait([asyncio.create_task(pay())])

@pytest.mark.worldline(wl.Cancel())
async def test_breaks():
    await asyncio.wait([payment := asyncio.create_task(pay())])
    was_cancelled = payment.cancelled()
    logging.warning("cancelled is %s", was_cancelled)
    assert not was_cancelled
"""


def test_fixtures_logs_and_the_debugger_show_the_minimal_world(pytester):
    pytester.makepyfile(test_it=FIXTURES)
    words = [sys.executable, "-m", "pytest", "--pdb", "-p", "no:asyncio"]
    result = pytester.run(*words, stdin=b"p 'seen', was_cancelled\ncontinue\n")
    result.assert_outcomes(passed=1, failed=1)
    text = result.stdout.str()
    assert "('seen', True)" in text and "cancel test's task pay#1" in text
    assert "cancelled is True" in text and "cancelled is False" not in text
