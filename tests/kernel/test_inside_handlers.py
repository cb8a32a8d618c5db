"""A crash or a pause can fall between any two things that a handler does outside its role."""

import sqlite3
import time
from dataclasses import dataclass, field

import pytest
from helpers import Note, search

import worldline as wl
from experiments import crash_oracle
from worldline.model.targets import Touched

PROVED = "PROVED_WITHIN_MODEL"


class Client:
    def on_start(self, ctx):
        ctx.send("server", Note("order"))

    def on_message(self, ctx, body):
        ctx.decide(body)


@dataclass
class Bank:
    """A stand-in for another system."""

    accounts: dict = field(default_factory=lambda: {"ann": 1, "bob": 0})

    def add(self, name, amount):
        self.accounts[name] += amount

    def transfer(self):
        self.add("ann", -1)
        self.add("bob", 1)


@dataclass
class Server:
    work: object
    bank: object

    def on_message(self, ctx, body):
        self.work(ctx, self.bank)


async def serving(work, bank):
    await wl.receive()
    work(wl.context(), bank)


def served(work, holds, *faults, as_process=False, make=Bank):
    @wl.scenario(tick="ms")
    def scenario(world):
        bank = make()
        world.role("client", Client())
        if as_process:
            world.process("server", serving, work, bank, daemon=True)
        else:
            world.role("server", Server(work, bank))
        world.allow(*(faults or [wl.Crash(roles=["server"])]))
        world.check(wl.invariant("holds")(lambda trace: holds(trace, bank)))
        world.stop(at=12)

    return scenario


def found(scenario, **options):
    [failure] = search(scenario, **options).failures
    [entry] = failure.schedule
    assert wl.replay(scenario, [entry]).verdict == "FAIL"
    return entry


hosts = pytest.mark.parametrize("as_process", [False, True])


def acknowledge_then_store(ctx, bank):
    ctx.send("client", Note("done"))
    bank.transfer()


def store_then_acknowledge(ctx, bank):
    bank.transfer()
    ctx.send("client", Note("done"))


def is_stored_if_acknowledged(trace, bank):
    return not trace.decisions() or bank.accounts["bob"] == 1


@hosts
def test_nothing_runs_after_a_crash(as_process):
    check = is_stored_if_acknowledged
    assert found(served(acknowledge_then_store, check, as_process=as_process))["after"] == "send"
    assert search(served(store_then_acknowledge, check, as_process=as_process)).evidence == PROVED


@hosts
def test_not_even_a_finally_block_runs_after_a_crash(as_process):
    def work(ctx, bank):
        try:
            ctx.send("client", Note("done"))
        finally:
            bank.transfer()

    assert found(served(work, is_stored_if_acknowledged, as_process=as_process))["after"] == "send"


@hosts
@pytest.mark.parametrize("strategy", ["guided", "exhaustive", "random"])
def test_a_crash_falls_between_a_change_and_the_next_output(as_process, strategy):
    def is_acknowledged_if_stored(trace, bank):
        return len(trace.decisions()) == bank.accounts["bob"]

    scenario = served(store_then_acknowledge, is_acknowledged_if_stored, as_process=as_process)
    assert found(scenario, strategy=strategy)["before"] == "send"


def by_methods(ctx, bank):
    bank.add("ann", -1)
    bank.add("bob", 1)


def by_an_alias(ctx, bank):
    accounts = bank.accounts
    accounts["ann"] -= 1
    accounts["bob"] += 1


def through_a_new_object(ctx, bank):
    accounts = dict(bank.accounts)
    bank.accounts = accounts
    accounts.update(ann=0)
    accounts.update(bob=1)


def is_conserved(trace, bank):
    return sum(bank.accounts.values()) == 1


@hosts
@pytest.mark.parametrize("work", [by_methods, by_an_alias, through_a_new_object])
def test_a_crash_falls_between_two_changes(work, as_process):
    entry = found(served(work, is_conserved, as_process=as_process))
    last_line = max(line for *_, line in work.__code__.co_lines())
    assert (entry["before"], entry["subject"].rpartition(":")[2]) == ("line", str(last_line))


@hosts
def test_a_method_of_a_shared_object_is_one_step(as_process):
    scenario = served(lambda ctx, bank: bank.transfer(), is_conserved, as_process=as_process)
    assert search(scenario).evidence == PROVED


def ledger():
    database = sqlite3.connect(":memory:")
    database.executescript("create table t (n); insert into t values (1), (0)")
    return database


@pytest.mark.parametrize("commits_early", [True, False])
def test_a_crash_falls_between_statements_and_undoes_an_open_transaction(commits_early):
    def work(ctx, database):
        database.execute("update t set n = 0 where rowid = 1")
        if commits_early:
            database.commit()
        database.execute("update t set n = 1 where rowid = 2")
        database.commit()

    def holds(trace, database):
        return database.execute("select sum(n) from t").fetchone() == (1,)

    result = search(served(work, holds, make=ledger))
    assert result.evidence == ("FAILED" if commits_early else PROVED)


def test_a_handler_that_keeps_to_itself_has_no_sites_before_its_outputs():
    def work(ctx, bank):
        ctx.disk["n"] = ctx.now
        ctx.send("client", Note("done"))

    fault = wl.Crash(roles=["server"], between=(1, 1))
    result = search(served(work, lambda *_: True, fault), strategy="exhaustive")
    assert result.branches == 4  # The baseline, the start of the tick, and after each output.


def test_with_a_filter_a_crash_is_tried_on_both_sides_of_the_output():
    def work(ctx, bank):
        ctx.disk["n"] = 1
        ctx.send("client", Note("done"))

    def holds(trace, bank):
        return len(trace.decisions()) == len(trace.disk("server"))

    assert found(served(work, holds, wl.Crash(roles=["server"], on=[Note])))["before"] == "send"


def test_an_object_that_changes_only_after_a_fault_makes_the_pass_a_sample():
    def work(ctx, bank):
        if ctx.now > 1:
            bank.transfer()

    result = search(served(work, is_conserved, wl.Pause(up_to=2, roles=["server"])))
    assert result.evidence == "EMPIRICALLY_VALIDATED"
    assert "changes only after a fault" in result.sites_left_out[0]


PAUSE = wl.Pause(up_to=5, roles=["server"])


@hosts
def test_a_pause_falls_between_a_look_at_the_clock_and_an_output(as_process):
    def work(ctx, bank):
        if ctx.now < 3:
            ctx.send("client", Note("write"))

    def is_in_time(trace, bank):
        return all(write.time <= 3 for write in trace.decisions())

    assert found(served(work, is_in_time, PAUSE, as_process=as_process))["before"] == "send"


@hosts
def test_after_a_pause_the_handler_goes_on_at_the_later_time(as_process):
    def work(ctx, bank):
        began, clock = ctx.now, time.monotonic() if as_process else 0
        ctx.send("client", Note("early"))
        assert not as_process or time.monotonic() - clock >= 0.004
        ctx.decide(Note(ctx.sender, ctx.now - began))

    pause = {"kind": "pause", "role": "server", "after": "send", "to": "client", "for": 4}
    scenario = served(work, lambda *_: True, as_process=as_process)
    trace = wl.replay(scenario, [pause | {"schema": "Note", "subject": "early"}]).trace
    seen = [(each.time, each.body) for each in trace.decisions()]
    assert seen == [(2, Note("early")), (5, Note("client", 4))]


def test_a_pause_falls_between_setting_a_timeout_and_asking():
    class Asker:
        def on_start(self, ctx):
            ctx.set_timer("timeout", after=5)
            ctx.send("echo", Note("ping"))

        def on_message(self, ctx, body):
            ctx.cancel_timer("timeout")

        def on_timer(self, ctx, name):
            raise AssertionError("it timed out")

    class Echo:
        def on_message(self, ctx, body):
            ctx.send(ctx.sender, body)

    @wl.scenario
    def scenario(world):
        world.role("asker", Asker())
        world.role("echo", Echo())
        world.allow(wl.Pause(up_to=6, roles=["asker"]))
        world.stop(at=20)

    assert found(scenario)["before"] == "send"


@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_pause_falls_between_a_check_of_a_shared_object_and_its_use(is_atomic):
    @dataclass
    class Lock:
        holders: list = field(default_factory=list)

        def take_if_free(self, name):
            if not self.holders:
                self.holders.append(name)

    @dataclass
    class Taker:
        lock: Lock
        at: int

        def on_start(self, ctx):
            ctx.set_timer("take", after=self.at)

        def on_timer(self, ctx, name):
            if is_atomic:
                self.lock.take_if_free(ctx.name)
            elif not self.lock.holders:
                self.lock.holders.append(ctx.name)

    @wl.scenario
    def scenario(world):
        lock = Lock()
        world.role("a", Taker(lock, 1))
        world.role("b", Taker(lock, 3))
        world.allow(wl.Pause(up_to=3))
        world.check(wl.invariant("one")(lambda trace: len(lock.holders) < 2))
        world.stop(at=9)

    result = search(scenario)
    assert [failure.invariant for failure in result.failures] == ["one"] * (not is_atomic)


@pytest.mark.parametrize("fault", [wl.Crash(restart_after=1), wl.Pause(up_to=2)])
def test_roles_that_only_write_to_one_object_are_not_taken_to_read_it(fault):
    @dataclass
    class Player:
        other: str
        bank: Bank

        def on_start(self, ctx):
            self.on_message(ctx, Note("ball"))

        def on_message(self, ctx, body):
            self.bank.transfer()
            ctx.send(self.other, Note("ball", ctx.now))
            self.bank.transfer()
            ctx.decide(body)

    @wl.scenario
    def scenario(world):
        bank = Bank()
        world.role("a", Player("b", bank))
        world.role("b", Player("a", bank))
        world.allow(fault)
        world.stop(at=3)

    assert search(scenario).evidence == PROVED


@pytest.mark.parametrize("seed", range(12))
def test_the_search_sees_what_a_crash_at_every_line_shows(seed, tmp_path):
    row = crash_oracle.compare(seed, tmp_path)
    assert (row["missed"], row["invented"], row["is_proved"]) == ([], [], True)
    assert row["branches"] < row["oracle_worlds"]


def test_the_oracle_catches_a_search_that_leaves_lines_out(tmp_path, monkeypatch):
    monkeypatch.setattr(wl.Crash, "needs", Touched.CHANGED + 1)
    assert any(crash_oracle.compare(seed, tmp_path)["missed"] for seed in range(12))


def test_an_always_is_not_broken_by_a_half_finished_handler():
    class Counter:
        left = right = 0

        def on_start(self, ctx):
            ctx.set_timer("count", after=1)

        def on_timer(self, ctx, name):
            self.left += 1
            ctx.decide(Note("counted", ctx.now))
            self.right += bool(ctx.now)

    @wl.scenario
    def scenario(world):
        world.role("counter", Counter())
        world.allow(wl.Pause(up_to=2))
        world.check(wl.always("level")(lambda rs: all(r.left == r.right for r in rs.values())))
        world.stop(at=6)

    assert search(scenario).evidence == PROVED
