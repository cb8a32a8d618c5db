"""`wl.atomic` on small services whose data is in SQLite files."""

import contextlib
import hashlib
import json
import os
import sqlite3
import time
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import ROOT
from helpers import Recorder, search

import worldline as wl
from worldline.genome.extract import extract
from worldline.genome.transfer import Target

SCHEMA = """
create table stock (units int);
create table orders (id integer primary key, buyer text, token text, secret text, made real);
create table lines (id integer primary key, parent int references orders, buyer text);
create table notes (order_id int, text text);
insert into stock values (%d);
"""


def ask_bank():
    """Another role is asked, so that a fault can hold this request back."""
    urllib.request.urlopen("http://bank/rates", timeout=5).close()


def add_order(db, buyer):
    secret = hashlib.sha256(os.urandom(8) + buyer.encode()).hexdigest()
    row = (buyer, str(uuid.uuid4()), secret, time.time())
    return db.execute("insert into orders values (null, ?, ?, ?, ?)", row).lastrowid


def in_two_steps(db, buyer):
    order = add_order(db, buyer)
    ask_bank()
    db.execute("insert into lines values (null, ?, ?)", (order, buyer))
    db.execute("insert into notes values (?, ?)", (order, f"Order #{order:04} is ready"))
    return 201


def onto_the_latest_order(db, buyer):
    add_order(db, buyer)
    ask_bank()
    db.execute("insert into lines select null, max(id), ? from orders", (buyer,))
    return 201


def check_then_take(db, buyer):
    [(units,)] = db.execute("select units from stock")
    ask_bank()
    if units:
        db.execute("update stock set units = ?", (units - 1,))
    return 201 if units else 409


def take_if_unchanged(db, buyer):
    [(units,)] = db.execute("select units from stock")
    ask_bank()
    taking = "update stock set units = units - 1 where units = ? and units > 0"
    return 201 if db.execute(taking, (units,)).rowcount else 409


def add_each_time(db, buyer):
    add_order(db, buyer)
    return 201


def add_once(db, buyer):
    if db.execute("select 1 from orders where buyer = ?", (buyer,)).fetchone():
        return 200
    return add_each_time(db, buyer)


def serve(handle, units):
    path = wl.folder() / "shop.db"
    if not path.exists():
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript(SCHEMA % units)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
                self.send_response(handle(db, self.path[1:]))
            self.end_headers()

    ThreadingHTTPServer(("", 80), Handler).serve_forever(None)


def buy(*buyers, tries=1):
    """It stops at the first request that fails for good, by raising."""
    for buyer in buyers:
        for left in reversed(range(tries)):
            try:
                urllib.request.urlopen(f"http://shop/{buyer}", b"", timeout=1).close()
                break
            except OSError:
                if not left:
                    raise


def shop(handle, *faults, units=5, clients=None, ignore=()):
    clients = clients or {"ann": lambda: buy("ann"), "bob": lambda: buy("bob")}

    @wl.scenario(tick="ms")
    def scenario(world):
        world.process("shop", serve, handle, units)
        world.stand_in("bank")
        for number, (name, main) in enumerate(clients.items()):
            world.process(name, main, at=1 + 20 * number)
        world.allow(*faults)
        world.check(wl.atomic(*clients, ignore=ignore))
        world.stop(at=5_000)

    return scenario


SLOW_BANK = wl.Delay(up_to=40, on=["Response"], links=[("bank", "shop")])


def reason_of(result):
    (failure,) = result.failures
    assert failure.invariant == "outcome.atomic" and len(failure.schedule) == 1
    return failure.reason.splitlines()


def test_a_lost_update_is_found_and_told_by_its_column():
    assert reason_of(search(shop(check_then_take, SLOW_BANK))) == [
        "In `stock`, units is 4; run one at a time, it is 3.",
        "Here:    ann POST /ann → 201; bob POST /bob → 201",
        "In turn: ann POST /ann → 201; then bob POST /bob → 201",
    ]


def test_its_failure_replays_and_has_a_genome_that_spares_the_fixed_service():
    broken = shop(check_then_take, SLOW_BANK)
    (failure,) = search(broken).failures
    assert wl.replay(broken, failure.schedule).failed == ["outcome.atomic"]
    genome = extract(failure)
    assert genome["reproduces_on_source"]
    fixed = Target(shop(take_if_unchanged, SLOW_BANK), audited=False)
    assert not fixed.transfer(genome, 5).failures


def test_it_fails_a_marked_test(pytester):
    pytester.makepyfile(
        test_shop=f"""
        import sys; sys.path.append({os.path.dirname(__file__)!r})
        import pytest
        from test_atomic import SLOW_BANK, check_then_take, shop

        @pytest.mark.worldline(fresh_process=False)
        def test_shop(world):
            shop(check_then_take, SLOW_BANK)(world)
        """
    )
    result = pytester.runpytest_subprocess("-o", f"pythonpath={ROOT / 'tests'}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*In `stock`, units is 4; run one at a time, it is 3.*"])


def test_answers_that_no_order_gives_fail_though_the_rows_are_right():
    reason = reason_of(search(shop(check_then_take, SLOW_BANK, units=1)))
    assert reason[0] == "No order of the clients, run one at a time, gives these answers."


def test_a_request_that_is_turned_away_and_leaves_nothing_passes():
    assert search(shop(take_if_unchanged, SLOW_BANK), branches=30).verdict == "PASS"


def test_keys_tokens_hashes_times_and_ids_in_text_are_compared_up_to_renaming():
    result = search(shop(in_two_steps, SLOW_BANK), branches=30)
    assert (result.verdict, result.unknown) == ("PASS", [])
    listed = "lines.id, orders.id, orders.made, orders.secret, orders.token."
    assert f"wl.atomic compares these only up to renaming: {listed}" in result.assumptions


def test_a_row_that_refers_to_the_wrong_row_is_found():
    assert "refer to other rows" in reason_of(search(shop(onto_the_latest_order, SLOW_BANK)))[0]


@pytest.mark.parametrize("fault", [wl.HttpError(502, links=[("shop", "ann")]), wl.Reset()])
def test_a_retry_is_part_of_the_same_request(fault):
    clients = {"ann": lambda: buy("ann", tries=2)}
    assert search(shop(add_once, fault, clients=clients), branches=25).verdict == "PASS"
    reason = reason_of(search(shop(add_each_time, fault, clients=clients)))
    assert reason[:2] == [
        "`orders` gains 2 rows; run one at a time, it gains 1 row.",
        "Here:    ann POST /ann → 201 on try 2",
    ]


def test_a_request_that_is_cut_off_between_two_writes_is_found():
    crash = wl.Crash(how="kill", restart_after=5, roles=["shop"], between=(1, 15))
    clients = {"ann": lambda: buy("ann")}
    assert "no answer" in reason_of(search(shop(in_two_steps, crash, clients=clients)))[1]


def test_a_client_may_stop_between_its_requests():
    clients = {"ann": lambda: buy("one", "two", "three")}
    result = search(shop(add_each_time, wl.HttpError(503), clients=clients))
    assert result.evidence == "PROVED_WITHIN_MODEL"


def test_a_client_that_goes_on_past_a_failed_write_is_unknown():
    def careless():
        for buyer in ("one", "two"):
            with contextlib.suppress(OSError):
                buy(buyer)

    result = search(shop(add_each_time, wl.HttpError(503), clients={"ann": careless}))
    assert result.verdict == "UNKNOWN"
    assert "went on to other writes after POST /one failed" in result.unknown[0]["reason"]


@pytest.mark.parametrize("glob", ["stock", "st*.units"])
def test_what_is_ignored_is_not_compared_and_is_listed(glob):
    result = search(shop(check_then_take, SLOW_BANK, ignore=[glob]), branches=25)
    assert result.verdict == "PASS" and f"wl.atomic ignores {glob}." in result.assumptions


def test_the_references_run_once_and_are_counted_on_any_number_of_workers():
    scenario = shop(take_if_unchanged, SLOW_BANK)
    one, two = (search(scenario, branches=20, workers=workers) for workers in (1, 2))
    assert one.digest == two.digest
    assert one.branches == 20 and one.cases[0]["worlds"] <= 20 - 11


def charge_then_order(db, buyer, key=None):
    headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
    body = json.dumps({"buyer": buyer, "at": time.time()}).encode()
    urllib.request.urlopen(urllib.request.Request("http://bank/charges", body, headers)).close()
    return add_once(db, buyer)


def test_the_writes_that_a_stand_in_gets_are_part_of_the_outcome():
    fault, clients = (
        wl.HttpError(502, links=[("shop", "ann")]),
        {"ann": lambda: buy("ann", tries=2)},
    )
    reason = reason_of(search(shop(charge_then_order, fault, clients=clients)))
    assert reason[0] == "`POST /charges` gains 2 rows; run one at a time, it gains 1 row."
    keyed = shop(lambda db, buyer: charge_then_order(db, buyer, buyer), fault, clients=clients)
    assert search(keyed).verdict == "PASS"


def test_a_service_that_fails_with_no_fault_is_unknown_and_its_missing_host_is_named():
    def dial_out(db, buyer):
        with contextlib.suppress(OSError):
            urllib.request.urlopen("http://pay.example.test/charges", b"")
        return 500

    result = search(shop(dial_out, SLOW_BANK))
    assert (result.verdict, result.stop_reason) == ("UNKNOWN", "scenario_error")
    reason = result.unknown[0]["reason"]
    assert "ann POST /ann → 500" in reason and 'world.stand_in("pay.example.test")' in reason


def test_a_client_that_has_not_finished_by_the_stop_is_unknown():
    result = search(shop(add_each_time, SLOW_BANK, clients={"ann": lambda: time.sleep(60)}))
    assert result.verdict == "UNKNOWN" and "does not finish" in result.unknown[0]["reason"]


def test_plain_functions_may_share_a_file_in_a_folder_of_the_scenario(tmp_path):
    def add_one(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            [(units,)] = db.execute("select units from stock")
            ask_bank()
            db.execute("update stock set units = ?", (units + 1,))

    @wl.scenario(tick="ms")
    def scenario(world):
        (folder := tmp_path / "data").mkdir()
        with contextlib.closing(sqlite3.connect(folder / "shop.db")) as db:
            db.executescript(SCHEMA % 0)
        world.stand_in("bank")
        world.process("ann", add_one, folder / "shop.db", at=1)
        world.process("bob", add_one, folder / "shop.db", at=20)
        world.allow(wl.Delay(up_to=40, on=["Response"]))
        world.check(wl.atomic("ann", "bob"))

    assert reason_of(search(scenario))[0] == "In `stock`, units is 1; run one at a time, it is 2."


@pytest.mark.parametrize(
    ("clients", "ignore", "says"),
    [
        ((), (), "names of its clients"),
        (("ann", "ann"), (), "twice"),
        (tuple("abcde"), (), "at most 4"),
        (("ann",), [3], "takes globs"),
        (("anne",), (), "Did you mean 'ann'"),
        (("plain",), (), "Name a process or a command"),
    ],
)
def test_a_mistake_in_its_arguments_is_named(clients, ignore, says):
    @wl.scenario
    def scenario(world):
        world.process("ann", time.time)
        world.role("plain", Recorder())
        world.check(wl.atomic(*clients, ignore=ignore))

    with pytest.raises(wl.InputError, match=says):
        search(scenario)
