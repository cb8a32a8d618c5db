"""Marked tests with pytest's own features. One run of pytest gives every outcome."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

# Each test's name starts with its outcome. Its docstring is text that its report must hold.
SUITE = """
import asyncio, sys, unittest
import pytest
import worldline as wl

cancels = pytest.mark.worldline(wl.Cancel(), budget=1, fresh_process=False)
marked = pytest.mark.worldline(fresh_process=False)

async def pay():
    await asyncio.sleep(1)

async def cancelled():
    await asyncio.wait([task := asyncio.create_task(pay())])
    return task.cancelled()

class Chooser:
    def __init__(self, act=lambda number: None):
        self.act = act
    def on_start(self, ctx):
        self.number = ctx.choose("number", [0, 1, 2])
        self.act(self.number)

def judged(world, check):
    world.role("a", Chooser())
    world.check(wl.invariant("it")(lambda trace: check(trace.state("a").number)))

def skip_then_fail(skipped):
    def act(number):
        if number == skipped:
            pytest.skip("not this one")
        assert number != 2, "it is 2"
    return act

@marked
def test_skipped_in_the_body(world):
    "no disk"
    pytest.skip("no disk")

@marked
def test_xfailed_in_the_body(world):
    "known"
    pytest.xfail("known")

@cancels
async def test_skipped_by_a_missing_module():
    "could not import 'no_such_module'"
    await cancelled()
    pytest.importorskip("no_such_module")

@pytest.mark.worldline
def test_skipped_in_a_process_and_in_a_fresh_one(world):
    "no disk"
    world.process("a", lambda: pytest.skip("no disk"))

@marked
def test_skipped_in_an_invariant(world):
    "no disk"
    judged(world, lambda number: pytest.skip("no disk"))

@marked
async def test_skipped_as_unittest_does():
    raise unittest.SkipTest("no disk")

@marked
def test_xfailed_in_an_invariant(world):
    "known"
    judged(world, lambda number: number == 0 or pytest.xfail("known"))

@cancels
async def test_xfailed_under_a_fault():
    "known"
    if await cancelled():
        pytest.xfail("known")

@cancels
async def test_failed_as_only_a_fault_skips():
    "UNKNOWN"
    if await cancelled():
        pytest.skip("no disk")

@marked
@pytest.mark.parametrize("skipped", [0, 1])
@pytest.mark.parametrize("in_role", [True, False])
def test_failed_beside_a_skip(world, skipped, in_role):
    "it is 2"
    act = skip_then_fail(skipped)
    world.role("a", Chooser(act)) if in_role else judged(world, act)

@marked
def test_failed_beside_an_xfail(world):
    "FAIL  it"
    judged(world, lambda number: pytest.xfail("known") if number < 2 else False)

@marked
async def test_failed_in_a_task_beside_a_skip():
    "KeyError"
    async def skips(): pytest.skip("no disk")
    async def fails(): raise KeyError
    tasks = [asyncio.create_task(skips()), asyncio.create_task(fails())]
    await pay()

@marked
def test_failed_as_a_skip_would_hide_a_choice(world):
    "would hide the other choices"
    if world.choose("disk", [False, True]) is False:
        pytest.skip("no disk")

@pytest.mark.xfail(strict=True, raises=AssertionError)
@cancels
async def test_xfailed_by_its_error():
    assert not await cancelled()

@pytest.mark.xfail(raises=AssertionError)
@marked
def test_xfailed_by_a_false_invariant(world):
    judged(world, lambda number: number < 2)

@pytest.mark.xfail(raises=NotImplementedError)
@marked
def test_xfailed_by_an_error_in_the_body(world):
    raise NotImplementedError

@pytest.mark.xfail(raises=KeyError)
@cancels
async def test_failed_by_another_error():
    assert not await cancelled()

@pytest.mark.xfail(strict=True)
@cancels
async def test_failed_as_a_strict_xfail_passes():
    "XPASS(strict)"
    await cancelled()

@pytest.mark.xfail(strict=True)
@marked
def test_failed_as_unknown_is_no_expected_failure(world):
    "who knows"
    judged(world, lambda number: wl.Unknown("who knows"))

@pytest.mark.xfail
@marked
def test_failed_with_no_world():
    "a marked test is either"

@cancels
async def test_failed_in_a_subtest(subtests):
    "in subtest [paid, n=1]"
    was_cancelled = await cancelled()
    with subtests.test("first"):
        pytest.skip("no disk")
    with subtests.test("paid", n=1):
        assert not was_cancelled

@marked
def test_failed_in_a_subtest_of_an_invariant(world, subtests):
    "in subtest [small]"
    def check(number):
        with subtests.test("small"):
            assert number < 2
    judged(world, check)

@cancels
async def test_failed_as_only_a_fault_skips_a_subtest(subtests):
    "UNKNOWN"
    with subtests.test("paid"):
        if await cancelled():
            pytest.skip("no disk")

@cancels
async def test_passed_with_a_subtest_that_is_always_skipped(subtests):
    with subtests.test("first"):
        pytest.skip("no disk")
    await cancelled()

@pytest.fixture(params=["capsys", "capfd", "capsysbinary", "capfdbinary"])
def capture(request):
    capture = request.getfixturevalue(request.param)
    print("set up")
    return capture

def text(captured):
    return captured if isinstance(captured, str) else captured.decode()

@cancels
async def test_passed_with_the_output_of_its_own_world(capture):
    await cancelled()
    print("out")
    sys.stderr.buffer.write(b"err")
    assert [*map(text, capture.readouterr())] == ["set up\\nout\\n", "err"]
    print("left unread")

@cancels
async def test_failed_by_its_output(capsys):
    "process.assertion"
    if await cancelled():
        print("oops")
    assert "oops" not in capsys.readouterr().out

@marked
def test_passed_with_the_output_of_each_role(world, capfd):
    world.role("a", Chooser(print))
    world.process("b", lambda: print("b"))
    is_whole = lambda trace: capfd.readouterr().out == f"{trace.state('a').number}\\nb\\n"
    world.check(wl.invariant("it")(is_whole))

@marked
def test_failed_as_a_command_s_output_is_out_of_reach(world, capsys):
    "capsys cannot read what a command prints"
    world.command("a", "python -m this")
    world.check(wl.invariant("quiet")(lambda trace: not capsys.readouterr().out))

@marked
async def test_failed_in_a_pool():
    "DID NOT RAISE"
    def work():
        with pytest.raises(KeyError):
            pass
    asyncio.get_running_loop().run_in_executor(None, work)
    await pay()

@marked
async def test_failed_by_its_own_cancellation():
    "test.finishes"
    (task := asyncio.create_task(pay())).cancel()
    await task

@cancels
async def test_passed_though_a_fault_cancels_what_it_awaits():
    await asyncio.create_task(pay())

@marked
async def test_failed_as_it_waits_for_ever_beside_a_server():
    "test.finishes"
    await asyncio.start_server(print, port=80)
    await asyncio.Event().wait()

@marked
def test_failed_as_it_returns_its_check(world):
    "the test returned a bool"
    world.role("a", object())
    return False
"""
WORDS = dict(re.findall(r'def (test_\w+)\(.*\n(?:    "(.*)"\n)?', SUITE))


def outcomes(folder, *options):
    """The outcome and the text of each test of the folder, by its name."""
    words = [sys.executable, *options, "-m", "pytest", "-p", "no:asyncio", "--junitxml=out.xml"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    done = subprocess.run([*words, "-rp"], cwd=folder, env=env, capture_output=True, text=True)
    found = {}
    for case in ElementTree.parse(folder / "out.xml").iter("testcase"):
        outcome, text = "passed", ""
        # In the XML, a test with a skipped subtest looks skipped.
        for child in () if f"PASSED test_it.py::{case.get('name')}\n" in done.stdout else case:
            if child.tag in ("failure", "error", "skipped"):
                outcome = {"failure": "failed"}.get(child.tag, child.tag)
                outcome = "xfailed" if child.get("type") == "pytest.xfail" else outcome
                text = f"{child.get('message')} {child.text}"
        found[case.get("name")] = outcome, text
    return found


def test_each_marked_test_has_the_outcome_in_its_name(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    found = outcomes(tmp_path)
    assert {name.partition("[")[0] for name in found} == WORDS.keys()
    wrong = {
        name: (outcome, text)
        for name, (outcome, text) in found.items()
        if outcome != name.split("_")[1] or WORDS[name.partition("[")[0]] not in text
    }
    assert not wrong, "\n".join(f"{name}: {result}" for name, result in wrong.items())


OPTIMIZED = """
import pytest

@pytest.mark.worldline(fresh_process=False)
def test_before_the_import(world):
    world.process("a", lambda: None)

def test_import():
    global system
    import system

@pytest.mark.worldline(fresh_process=False)
def test_after_it(world):
    world.process("a", system.main)
"""


def test_assertions_that_python_removed_are_put_back(tmp_path):
    (tmp_path / "test_it.py").write_text(OPTIMIZED)
    (tmp_path / "system.py").write_text("def main():\n    assert False")
    found = outcomes(tmp_path, "-O")
    assert [outcome for outcome, _ in found.values()] == ["passed", "passed", "failed"]
