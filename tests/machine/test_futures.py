"""Which errors that were left in a task or a future are findings."""

import asyncio
import sys
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import pytest

import worldline as wl


def findings(main):
    scenario = wl.scenario(lambda world: world.process("p", main) and None)
    replay = wl.replay(scenario, [])
    assert replay.verdict != "UNKNOWN", replay
    return [failure.invariant for failure in replay.failures]


class Traced(asyncio.Task):
    pass


async def fails():
    raise ValueError


def with_factory(factory):
    def start(coroutine):
        asyncio.get_running_loop().set_task_factory(factory)
        return asyncio.create_task(coroutine)

    return start


STARTS = {
    "directly": lambda coroutine: asyncio.Task(coroutine),
    "factory": with_factory(lambda loop, coro, **more: asyncio.Task(coro, loop=loop, **more)),
    "subclass": with_factory(lambda loop, coro, **more: Traced(coro, loop=loop, **more)),
}
if sys.version_info >= (3, 12):
    STARTS["eager factory"] = with_factory(asyncio.eager_task_factory)
    STARTS["eager"] = lambda c: asyncio.Task(c, loop=asyncio.get_running_loop(), eager_start=True)


@pytest.mark.parametrize("how", STARTS)
@pytest.mark.parametrize("looks", [False, True])
def test_any_task_may_hold_an_unretrieved_exception(how, looks):
    """Python's "Developing with asyncio": "Detect never-retrieved exceptions"."""

    async def main():
        task = STARTS[how](fails())
        await asyncio.sleep(0.001)
        looks and task.exception()

    assert findings(main) == ([] if looks else ["task.exception_unretrieved"])


def rejects():
    assert not "valid"


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda future: future.exception(), []),
        (lambda future: future.add_done_callback(lambda done: done.exception()), []),
        (lambda future: future.done(), ["process.assertion"]),
        (
            lambda future: wait([future]) and wait([future], None, FIRST_EXCEPTION),
            ["process.assertion"],
        ),
    ],
)
def test_an_assertion_in_a_pool_is_a_finding_unless_it_is_asked_for(use, expected):
    def main():
        with ThreadPoolExecutor(1) as pool:
            use(pool.submit(rejects))

    assert findings(main) == expected


@pytest.mark.parametrize("looks", [False, True])
def test_the_same_holds_through_an_event_loop(looks):
    async def main():
        future = asyncio.get_running_loop().run_in_executor(None, rejects)
        await (asyncio.gather(future, return_exceptions=True) if looks else asyncio.sleep(1))

    assert findings(main) == ([] if looks else ["process.assertion"])
