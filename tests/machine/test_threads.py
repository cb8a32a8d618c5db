"""Threads, blocking sockets and the clock, inside a process."""

import asyncio
import concurrent.futures
import contextlib
import datetime
import logging
import queue
import selectors
import socket
import sqlite3
import threading
import time

import pytest

import worldline as wl


def world_of(*faults, budget=1, **mains):
    @wl.scenario
    def build(world):
        for name, main in mains.items():
            world.process(name, main)
        if faults:
            world.allow(*faults, budget=budget)

    return build


def result_of(main, **others):
    one, two = (wl.replay(world_of(**others, p=main)) for _ in range(2))
    assert one.verdict == "PASS", one
    assert one.digest == two.digest
    return one.trace.state("p").result


def seconds_passed():
    return wl.context().now / 1000


def test_blocking_takes_virtual_time():
    def main():
        woken = queue.Queue()

        def sleep(seconds):
            time.sleep(seconds)
            woken.put((seconds, seconds_passed()))

        for seconds in (3600, 60):
            threading.Thread(target=sleep, args=(seconds,)).start()
        first, second = woken.get(), woken.get()
        return first, second, threading.Event().wait(5), seconds_passed()

    assert result_of(main) == ((60, 60), (3600, 3600), False, 3605)


def test_pools_timers_and_thread_locals():
    def main():
        local, fired = threading.local(), threading.Event()

        def keep(value):
            local.value = value
            time.sleep(1)
            return local.value

        threading.Timer(2, fired.set).start()
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            kept = list(pool.map(keep, range(3)))
        return kept, hasattr(local, "value"), fired.wait(), seconds_passed()

    assert result_of(main) == ([0, 1, 2], False, True, 2)


def test_each_thread_can_have_a_loop():
    async def main():
        naps = (asyncio.to_thread(asyncio.run, asyncio.sleep(n, n)) for n in (2, 1))
        return await asyncio.gather(*naps), seconds_passed()

    assert result_of(main) == ([2, 1], 2)


KEPT_MAIN_THREAD = threading.main_thread()


def test_each_process_has_its_own_main_thread():
    def renames():
        threading.current_thread().name = "renamed"
        threading.Thread().start()

    def main():
        time.sleep(1)
        seen, own = [], threading.current_thread()
        watcher = threading.Thread(target=lambda: seen.append(own.is_alive()))
        watcher.start()
        names = [thread.name for thread in threading.enumerate()]
        watcher.join()
        with pytest.raises(RuntimeError, match="current thread"):
            own.join()
        return seen, names, own is threading.main_thread() is KEPT_MAIN_THREAD

    assert result_of(main, q=renames) == ([True], ["MainThread", "Thread-1 (<lambda>)"], True)
    assert KEPT_MAIN_THREAD.is_alive() and KEPT_MAIN_THREAD.name == "MainThread"


KEPT_CLOCK = time.monotonic


def test_every_clock_is_the_worlds():
    def main():
        before = datetime.datetime.now(datetime.UTC), KEPT_CLOCK()
        time.sleep(90)
        after = datetime.datetime.now(datetime.UTC)
        return (
            round((after - before[0]).total_seconds(), 3),
            round(KEPT_CLOCK() - before[1], 3),
            round(after.timestamp() - time.time(), 3),
        )

    assert result_of(main) == (90, 90, 0)


def test_blocking_sockets_time_out_and_can_be_selected():
    def server():
        with socket.create_server(("", 7000)) as listener:
            peer, _ = listener.accept()
            time.sleep(5)
            with peer:
                peer.sendall(b"late\n")

    def main():
        with socket.create_connection(("server", 7000), timeout=1) as peer:
            with pytest.raises(TimeoutError):
                peer.recv(1)
            with selectors.DefaultSelector() as selector:
                selector.register(peer, selectors.EVENT_READ)
                assert selector.select(1) == []
                assert len(selector.select()) == 1
            return peer.makefile("rb").readline(), int(seconds_passed())

    assert result_of(main, server=server) == (b"late\n", 5)


def test_sqlite_waits_for_a_lock_in_virtual_time():
    def main():
        path = wl.folder() / "shop.db"
        first, second = (sqlite3.connect(path, check_same_thread=False) for _ in range(2))
        with contextlib.closing(first), contextlib.closing(second):
            first.execute("create table t (x)")
            first.execute("insert into t values (1)")
            threading.Timer(2, first.commit).start()
            second.execute("insert into t values (2)")
            return second.execute("select x from t").fetchall(), int(seconds_passed())

    assert result_of(main) == ([(1,), (2,)], 2)


def counting(guard):
    def main():
        count, whole, each = [0], guard(), threading.Lock()

        def add():
            with whole:
                with each:
                    seen = count[0]
                with each:
                    count[0] = seen + 1

        threads = [threading.Thread(target=add) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert count == [2]

    return main


def test_search_finds_a_lost_update_and_a_lock_mends_it():
    found = wl.explore(world_of(wl.Preempt(), p=counting(contextlib.nullcontext)), branches=200)
    assert found.verdict == "FAIL"
    assert len(found.failures[0].schedule) == 1
    mended = wl.explore(world_of(wl.Preempt(), p=counting(lambda: threading.Lock())), branches=200)
    assert mended.verdict == "PASS"


def test_a_deadlock_names_its_threads_and_their_lines():
    def main():
        a, b = threading.Lock(), threading.Lock()

        def take(first, second):
            with first:
                time.sleep(1)
                with second:
                    pass

        other = threading.Thread(target=take, args=(b, a), name="backwards")
        other.start()
        take(a, b)

    (failure,) = wl.explore(world_of(p=main)).failures
    assert failure.invariant == "process.deadlock"
    shown = str(failure.witness)
    assert "a lock held by backwards, which took it at test_threads.py:" in shown
    assert "backwards waits at test_threads.py:" in shown


def test_an_assertion_that_a_library_swallows_is_a_finding():
    def check():
        assert time.monotonic() < 0

    def main():
        future = concurrent.futures.Future()
        future.add_done_callback(lambda _: check())
        future.set_result(None)

    (failure,) = wl.explore(world_of(p=main)).failures
    assert failure.invariant == "process.assertion"


def test_output_is_kept_for_a_failure_with_its_time(capfd):
    def main():
        time.sleep(1)
        print("printed")
        logging.getLogger("shop").debug("not enabled")
        raise AssertionError

    (failure,) = wl.explore(world_of(p=main)).failures
    assert [(line["time"], line["text"]) for line in failure.output] == [(1000, "printed")]
    assert capfd.readouterr().out == ""


CACHE = {}


def test_a_crash_loses_the_modules_memory():
    def main():
        assert not CACHE
        CACHE["warm"] = True
        time.sleep(0.01)

    found = wl.explore(world_of(wl.Crash(between=(1, 5)), p=main))
    assert found.verdict == "PASS" and found.branches > 1
    assert not CACHE


def test_an_assertion_left_in_a_pool_is_a_finding_unless_it_is_handled():
    def check():
        raise AssertionError("unbalanced")

    def main(looks):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            future = pool.submit(check)
        with contextlib.suppress(AssertionError):
            looks and future.result()

    assert wl.replay(world_of(p=lambda: main(False))).failed == ["process.assertion"]
    assert wl.replay(world_of(p=lambda: main(True))).verdict == "PASS"


def test_preempt_lets_another_task_read_first():
    async def server():
        await (await asyncio.start_server(lambda _, w: w.write(b"!"), port=80)).serve_forever()

    async def client():
        order = []

        async def ask(number):
            reader, _writer = await asyncio.open_connection("server", 80)
            await reader.read(1)
            order.append(number)

        await asyncio.gather(ask(1), ask(2))
        assert order == [1, 2]

    [failure] = wl.explore(world_of(wl.Preempt(), server=server, client=client)).failures
    assert failure.schedule == [
        {"kind": "preempt", "role": "client", "name": "from server", "nth": 1}
    ]
