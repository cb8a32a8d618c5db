"""Processes under faults, and what they find."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import time
import uuid

import pytest
from conftest import ROOT
from helpers import Note, Recorder, search

import worldline as wl


def alone(main, *faults, budget=1):
    @wl.scenario
    def scenario(world):
        world.process("p", main)
        world.allow(*faults, budget=budget)

    return scenario


def client_and(handler, client, *faults):
    async def server():
        await (await asyncio.start_server(handler, port=7)).serve_forever()

    @wl.scenario
    def scenario(world):
        world.process("server", server)
        world.process("client", client)
        world.allow(*faults, budget=2)
        world.stop(at=9_000)

    return scenario


async def three_writes(reader, writer):
    for word in (b"ab", b"cd", b"ef"):
        writer.write(word)
    writer.close()


def test_a_stream_never_loses_or_reorders_bytes_in_the_middle():
    seen = set()

    async def client():
        data = b""
        try:
            reader, _writer = await asyncio.open_connection("server", 7)
            while chunk := await reader.read(100):
                data += chunk
            assert data == b"abcdef"
        except ConnectionError:
            assert b"abcdef".startswith(data)
        seen.add(data)

    faults = (
        wl.Drop(),
        wl.Duplicate(2),
        wl.Reorder(),
        wl.Delay(2),
        wl.Split(),
        wl.Reset(),
        wl.Wake(),
        wl.Partition(2, until=3),
    )
    assert (
        search(client_and(three_writes, client, *faults), strategy="exhaustive").evidence
        == "PROVED_WITHIN_MODEL"
    )
    assert {b"", b"ab", b"abcd", b"abcdef"} <= seen


def test_a_split_finds_a_reader_that_expects_whole_writes():
    async def client():
        reader, _writer = await asyncio.open_connection("server", 7)
        assert len(await reader.read(2)) == 2

    [failure] = search(client_and(three_writes, client, wl.Split())).failures
    assert (failure.invariant, failure.schedule[0]["kind"]) == ("process.assertion", "split")


def test_a_crash_resets_the_connections_of_a_process():
    async def silent(reader, writer):
        await reader.read()

    async def client():
        reader, _writer = await asyncio.open_connection("server", 7)
        with pytest.raises(ConnectionResetError):
            await reader.read()
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("server", 7)

    result = wl.replay(client_and(silent, client), [{"kind": "crash", "role": "server", "at": 9}])
    assert result.verdict == "PASS" and result.trace.state("client").done


@pytest.mark.parametrize(("pause", "verdict"), [(0, "PASS"), (0.002, "FAIL")])
def test_wake_ups_swap_only_where_the_real_loop_could(pause, verdict):
    async def main():
        order = []

        async def sleeper(name, before):
            await asyncio.sleep(before)
            await asyncio.sleep(0.005 - before)
            order.append(name)

        await asyncio.gather(sleeper("first", 0), sleeper("second", pause))
        assert order == ["first", "second"]

    assert search(alone(main, wl.Wake())).verdict == verdict


def test_cancellation_at_an_await():
    async def main():
        balance = [1, 0]

        async def move():
            await asyncio.sleep(0.001)
            balance[0] -= 1
            await asyncio.sleep(0.001)
            balance[1] += 1

        await asyncio.wait([asyncio.create_task(move())])
        assert sum(balance) == 1

    [failure] = wl.explore(alone(main, wl.Cancel())).failures
    assert failure.schedule == [{"kind": "cancel", "role": "p", "name": "move#1", "nth": 2}]


async def deadlocks():
    lock = asyncio.Lock()
    async with lock:
        await lock.acquire()


async def forgets_a_task():
    async def failing():
        raise ValueError("lost")

    _task = asyncio.create_task(failing())  # noqa: RUF006
    await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("main", "name"),
    [(deadlocks, "process.deadlock"), (forgets_a_task, "task.exception_unretrieved")],
)
def test_findings_name_the_users_line(main, name):
    [failure] = search(alone(main)).failures
    assert failure.invariant == name and "test_processes.py:" in failure.witness[-1]["text"]


def test_the_machine_is_virtual_inside_and_restored_after():
    async def main():
        await asyncio.sleep(3600)
        return (
            time.time(),
            time.monotonic(),
            random.random(),
            uuid.uuid4(),
            os.urandom(4),
            random.Random().random(),
        )

    before = (time.time, os.urandom, random.random, socket.socket, random.getstate())
    one, two = (wl.replay(alone(main)).trace.state("p").result for _ in range(2))
    assert one == two and one[:2] == pytest.approx((1_700_003_600, 103_600), abs=1e-5)
    assert before == (time.time, os.urandom, random.random, socket.socket, random.getstate())


@pytest.mark.parametrize(
    ("action", "named"),
    [
        (lambda: subprocess.run(["true"], check=False), "a subprocess"),
        (lambda: os.fork(), "a subprocess"),
    ],
)
def test_what_is_not_supported_is_named_even_if_it_is_caught(action, named):
    async def main():
        with pytest.raises(wl.InputError):
            action()

    with pytest.raises(wl.InputError, match=f"test_processes.py:.*{named}.* not supported"):
        wl.replay(alone(main))


@pytest.mark.parametrize(("syncs", "found"), [(0, None), (1, None), (2, "new")])
def test_a_crash_loses_what_was_not_synced(syncs, found):
    async def main():
        folder = wl.folder()
        if wl.context().now:
            return (folder / "state").read_text() if (folder / "state").exists() else None
        with open(folder / "draft", "w") as file:
            file.write("new")
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        os.replace(folder / "draft", folder / "state")
        if syncs == 2:
            os.fsync(descriptor := os.open(folder, os.O_RDONLY))
            os.close(descriptor)

    state = wl.replay(alone(main), [{"kind": "crash", "role": "p", "at": 5, "for": 1}]).trace.state(
        "p"
    )
    assert (state.done, state.result) == (True, found)


def test_a_past_state_is_replayed_on_the_virtual_machine_too():
    async def main():
        read = time.time(), socket.gethostname()
        await asyncio.sleep(0.005)
        return read

    @wl.scenario
    def scenario(world):
        world.process("p", main)
        world.truth(Note("later"), at=9)

    trace = wl.replay(scenario).trace
    assert not trace.state("p", at=4).done
    assert trace.state("p", at=5).result == (1_700_000_000, "p")


def test_processes_and_plain_roles_share_a_world():
    async def main():
        _, body = await wl.receive()
        wl.context().send("b", Note(body.subject.upper()))

    @wl.scenario
    def scenario(world):
        world.process("a", main)
        world.role("b", Recorder())
        world.observe("a", Note("x"), at=4)

    assert wl.replay(scenario).trace.state("b").got == [(5, "X")]


@pytest.mark.parametrize(
    ("example", "release", "invariant"),
    [
        ("redis_cancel.py", "redis==4.5.1", "process.assertion"),
        ("redis_cancel.py", "redis==4.5.5", None),
        ("redis_cancel.py", "redis", None),
        ("pool_cancel.py", "httpcore==1.0.2", "process.deadlock"),
        ("pool_cancel.py", "httpcore==1.0.3", None),
        ("double_charge.py", None, "charge.exactly_once"),
        ("double_charge.py:fixed", None, None),
    ],
)
def test_the_examples_on_real_releases(cli, example, release, invariant):
    paths = [ROOT]
    if release is not None:
        paths.append(os.path.join(sys.prefix, "releases", release, "site-packages"))
        if not os.path.isdir(paths[-1]):
            pytest.skip(f"{release} is not installed: `make test` installs it")
    env = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    result = cli("explore", ROOT / "examples" / example, "--json", env=env).json
    assert result["evidence"] == ("FAILED" if invariant else "PROVED_WITHIN_MODEL")
    for failure in result["failures"]:
        assert (failure["invariant"], len(failure["schedule"])) == (invariant, 1)
        assert failure["recheck"] == {
            "verdict": "FAIL",
            "digest": failure["digest"],
            "where": "a fresh process",
        }


def test_the_loops_own_futures_can_be_hashed_and_keep_one_order_in_a_set():
    async def main():
        loop = asyncio.get_running_loop()
        futures = [loop.run_in_executor(None, int, n) for n in range(3)]
        return [f.result() for f in (await asyncio.wait(futures))[0]], await asyncio.gather(
            *futures
        )

    scenario = wl.scenario(lambda world: world.process("p", main))
    first, second = (wl.replay(scenario).trace.state("p").result for _ in range(2))
    assert first == second and first[1] == [0, 1, 2]
