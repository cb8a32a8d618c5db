"""Preempt between any two lines, and its partial-order reduction."""

import collections
import concurrent.futures
import functools
import json
import os
import pickle
import queue
import select
import socket
import sys
import threading
import time
import weakref

import pytest

import worldline as wl
from experiments import switches
from experiments.common import search
from worldline.machine import conflicts, preemption
from worldline.search.enumeration import Enumeration


def world_of(main, budget=1):
    @wl.scenario
    def build(world):
        world.process("p", main)
        world.allow(wl.Preempt(), budget=budget)

    return build


def explore(main, budget=1):
    return search(world_of(main, budget))


def together(*works):
    threads = [threading.Thread(target=work) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def said(result):
    return "\n".join(line["text"] for line in result.failures[0].output)


class Box:
    count = 0


def unlocked(between):
    def main():
        box = Box()

        def add():
            seen = box.count
            seen = seen + 1 if between is None else between(seen, 1)
            box.count = seen

        together(add, add)
        assert box.count == 2

    return main


def test_a_race_with_no_lock_is_found_and_says_if_the_gil_hides_it():
    plain, with_call = explore(unlocked(None)), explore(unlocked(lambda a, b: a + b))
    for result in (plain, with_call):
        assert result.verdict == "FAIL" and result.branches <= 4
        assert "goes first, at test_preemption.py:" in said(result)
    assert "needs a free-threaded build" in said(plain)
    assert "free-threaded" not in said(with_call)
    assert wl.replay(world_of(unlocked(None)), plain.failures[0].schedule).verdict == "FAIL"


def test_the_gil_does_not_hide_a_switch_in_a_property():
    class Guarded:
        stored = 0

        @property
        def count(self):
            return self.stored

        @count.setter
        def count(self, value):
            self.stored = value

    def main():
        box = Guarded()

        def add():
            box.count += 1

        together(add, add)
        assert box.count == 2

    assert "free-threaded" not in said(explore(main))


def test_a_line_with_no_call_in_it_is_one_step():
    def main(add):
        table = {"count": 0}
        together(*[functools.partial(add, table)] * 2)
        assert table["count"] == 2

    def in_place(table):
        table["count"] += 1

    def with_call(table):
        table["count"] = table.get("count") + 1

    assert explore(lambda: main(in_place), 2).evidence == "PROVED_WITHIN_MODEL"
    assert explore(lambda: main(with_call)).verdict == "FAIL"


def test_a_race_inside_a_library_is_found():
    def main():
        counter = collections.Counter()
        together(*[lambda: counter.update({"a": 1})] * 3)
        assert counter["a"] == 3

    [failure] = explore(main).failures
    assert ", in __init__.py:" in failure.schedule[0]["name"]


def test_work_that_no_other_thread_sees_adds_no_worlds():
    def main(size):
        lock, total = threading.Lock(), [0]

        def work():
            own = Box()
            for n in range(size):
                own.count += len([n, {"n": n}])
            with lock:
                for _ in range(size):
                    total[0] += 1

        together(work, work)

    small, large = (explore(functools.partial(main, size)) for size in (1, 30))
    assert small.evidence == large.evidence == "PROVED_WITHIN_MODEL"
    assert small.branches == large.branches < 15


def test_any_thread_may_go_next():
    def main():
        box, seen = Box(), []

        def flicker():
            box.count = 1
            box.count = 0

        together(flicker, lambda: setattr(box, "count", 0), lambda: seen.append(box.count))
        assert seen == [0]

    [failure] = explore(main).failures
    assert [(each["kind"], each.get("value")) for each in failure.schedule] == [
        ("preempt", None),
        ("choose", 3),
    ]


def two_switches():
    """Nothing conflicts with the write to `a` until a second preemption opens a path."""
    a, b, c, seen = Box(), Box(), Box(), []

    def first():
        b.count = 1
        a.count = 1
        c.count = 1

    def second():
        if b.count and not c.count:
            seen.append(a.count)

    together(first, second)
    assert seen != [0]


def test_a_conflict_on_a_path_that_a_switch_opens_adds_an_earlier_site():
    assert explore(two_switches).verdict == "FAIL"


def test_a_preempted_thread_can_go_on_before_the_other_ends():
    def main():
        order = []

        def twice(name):
            order.append(name)
            order.append(name)

        together(lambda: twice("a"), lambda: twice("b"))
        assert "".join(order) != "abab"

    assert explore(main, 1).evidence == "PROVED_WITHIN_MODEL"
    assert explore(main, 2).verdict == "FAIL"


def event_then_write():
    ready, box = threading.Event(), Box()
    threading.Thread(target=lambda: (ready.set(), setattr(box, "count", 1))).start()
    ready.wait()
    assert box.count


def start_then_write():
    box = Box()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        future = pool.submit(lambda: box.count)
        box.count = 1
    assert future.result()


def check_then_create():
    path, made = wl.folder() / "once", []

    def create():
        if not os.path.exists(path):
            path.write_text("")
            made.append(1)

    together(create, create)
    assert len(made) == 1


def select_then_read():
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.send(b"!")
    with ours, theirs:
        together(*[lambda: select.select([ours], [], [], 0)[0] and ours.recv(1)] * 2)


def check_then_get():
    line = queue.SimpleQueue()
    line.put(1)
    together(*[lambda: line.empty() or line.get_nowait()] * 2)


def change_while_iterating():
    table = {1: 1, 2: 2}
    together(lambda: [key for key in table], lambda: table.pop(1))  # noqa: C416


def read_from_c():
    pair = {"of": [0, 0]}

    def write():
        pair["of"][0] = 1
        pair["of"][1] = 1

    together(write, lambda: json.loads(json.dumps(pair))["of"] == [1, 0] and 1 / 0)


def pickle_an_object():
    box = Box()
    box.pair = [0, 0]

    def write():
        box.pair[0] = 1
        box.pair[1] = 1

    together(write, lambda: pickle.loads(pickle.dumps(box)).pair == [1, 0] and 1 / 0)


def change_through_map():
    row = []
    together(lambda: [*map(row.append, [1])], lambda: row[0])


def check_then_start():
    worker = threading.Thread(target=time.sleep, args=[1])
    together(*[lambda: worker.is_alive() or worker.start()] * 2)


def daemon_runs_before_the_exit():
    threading.Thread(target=lambda: 1 / 0, daemon=True).start()


@pytest.mark.parametrize(
    "main",
    [
        event_then_write,
        start_then_write,
        check_then_create,
        select_then_read,
        check_then_get,
        change_while_iterating,
        read_from_c,
        pickle_an_object,
        change_through_map,
        check_then_start,
        daemon_runs_before_the_exit,
    ],
)
def test_one_preemption_breaks(main):
    [failure] = explore(main).failures
    assert [each["kind"] for each in failure.schedule] == ["preempt"]


def test_a_command_is_preempted_in_a_module_that_starts_a_thread_as_it_is_imported(tmp_path):
    (tmp_path / "app.py").write_text("import worker\nworker.thread.join()\n")
    (tmp_path / "worker.py").write_text(
        "import threading\n"
        "thread = threading.Thread(target=lambda: LIMIT)\n"
        "thread.start()\n"
        "LIMIT = 1\n"
    )

    @wl.scenario
    def build(world):
        world.command("app", f"python {tmp_path}/app.py")
        world.allow(wl.Preempt())

    [failure] = search(build).failures
    assert "NameError" in failure.reason and "worker.py" in failure.schedule[0]["name"]


def test_an_import_beside_a_ready_thread_gives_only_a_sample(tmp_path):
    (tmp_path / "late.py").write_text("LIMIT = 1\n")
    (tmp_path / "app.py").write_text("import threading\nthreading.Thread().start()\nimport late\n")

    @wl.scenario
    def build(world):
        world.command("app", f"python {tmp_path}/app.py")
        world.allow(wl.Preempt())

    result = search(build)
    assert result.evidence == "EMPIRICALLY_VALIDATED" and "An import" in result.sites_left_out[0]


def test_tracing_keeps_no_object_alive():
    def main():
        def work():
            holder = [Box()]
            watched = weakref.ref(holder[0])
            del holder
            assert watched() is None

        together(work, work)

    assert explore(main).verdict == "PASS"


def test_a_world_without_preempt_is_not_traced():
    seen = []

    @wl.scenario
    def build(world):
        world.process("p", together, lambda: seen.append(sys.gettrace()))

    wl.replay(build)
    assert seen == [sys.gettrace()]


def test_threads_that_run_too_long_give_only_a_sample(monkeypatch):
    monkeypatch.setattr(preemption, "MAX_STEPS", 3)
    result = explore(unlocked(None))
    assert result.evidence == "EMPIRICALLY_VALIDATED" and "run long" in result.sites_left_out[0]
    assert explore(two_sections).verdict == "FAIL"


def two_sections():
    box, lock = Box(), threading.Lock()

    def add():
        with lock:
            seen = box.count
        with lock:
            box.count = seen + 1

    together(add, add)
    assert box.count == 2


def test_the_address_of_a_call_counts_only_calls():
    name = f"test_preemption.py:{two_sections.__code__.co_firstlineno + 4}"
    verdicts = [
        wl.replay(
            world_of(two_sections), [{"kind": "preempt", "role": "p", "name": name, "nth": nth}]
        ).verdict
        for nth in (1, 2, 3)
    ]
    assert verdicts == ["PASS", "FAIL", "PASS"]


SEEDS = (*range(100, 107), 1804)  # The last asks whether a thread is alive before it starts.


def test_the_search_agrees_with_a_switch_at_every_line():
    totals = switches.compare(SEEDS)
    assert totals["disagreements"] == [] and totals["racy_programs"] > 2


def test_the_oracle_catches_a_reduction_that_ignores_reads(monkeypatch):
    touch = conflicts.Conflicts.touch

    def only_writes(self, step, owner, part, writes, weight):
        return writes and touch(self, step, owner, part, writes, weight)

    monkeypatch.setattr(conflicts.Conflicts, "touch", only_writes)
    assert any(switches.compare([seed])["disagreements"] for seed in SEEDS)


def test_the_oracle_catches_a_reduction_that_never_goes_back(monkeypatch):
    assert not switches.compare([22])["disagreements"]
    monkeypatch.setattr(Enumeration, "_adopt", lambda *arguments: None)
    assert switches.compare([22])["disagreements"][0]["missed"]
