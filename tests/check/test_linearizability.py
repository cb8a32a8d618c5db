import itertools
import json
import math
from dataclasses import dataclass

import pytest
from conftest import ROOT
from helpers import search
from hypothesis import given, settings
from hypothesis import strategies as st

import worldline as wl
from worldline.check.histories import _step, check_history
from worldline.check.linearizability import ILLEGAL, OPEN, Operation, check

HISTORIES = ROOT.parent / "shared/histories"


@pytest.mark.skipif(
    not HISTORIES.is_dir(), reason="the recorded histories are not in ../shared/histories"
)
@pytest.mark.parametrize("folder", [HISTORIES, HISTORIES / "knossos"], ids=["porcupine", "knossos"])
def test_recorded_histories(folder):
    known = json.loads((folder / "verdicts.json").read_text())
    found = {
        name: check_history(str(folder / name), v["model"], 3_000_000)[0].name
        for name, v in known.items()
    }
    assert found == {name: "PASS" if v["linearizable"] else "FAIL" for name, v in known.items()}


def some_order_fits(operations):
    for size in range(len(operations) + 1):
        for order in itertools.permutations(operations, size):
            whole = all(op in order for op in operations if op.result is not OPEN)
            if whole and not any(b.end < a.start for a, b in itertools.combinations(order, 2)):
                states = itertools.accumulate((None, *order), _step)
                if all(state is not ILLEGAL for state in states):
                    return True
    return False


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["read", "write", "cas"]),
            st.integers(0, 1),
            st.integers(0, 6),
            st.integers(0, 3),
        ),
        max_size=5,
    )
)
def test_it_agrees_with_trying_every_order(drawn):
    operations = []
    for process, (name, value, start, length) in enumerate(drawn):
        timed_out = length == 3 and name != "read"
        result = OPEN if timed_out else value if name == "read" else True
        argument = (value, 1 - value) if name == "cas" else value
        operations.append(
            Operation(
                process,
                name,
                None,
                argument,
                result,
                2 * start,
                math.inf if timed_out else 2 * (start + length) + 1,
            )
        )
    assert bool(check(operations, None, _step)) == some_order_fits(operations)


ENTRIES = [
    (0, "invoke", "write", 1),
    (0, "info", "write", 1),
    (1, "invoke", "read", None),
    (1, "ok", "read", 2),
]
FORMS = {
    "log": lambda p, t, f, v: f"INFO  jepsen.util - {p}\t:{t}\t:{f}\t{v or 'nil'}",
    "edn": lambda p, t, f, v: f"{{:process {p}, :type :{t}, :f :{f}, :value {v or 'nil'}}}",
    "json": lambda p, t, f, v: json.dumps({"process": p, "type": t, "f": f, "value": v}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_as_an_editor_saves_it(write, form):
    text = "\ufeff" + "\r\n".join(FORMS[form](*entry) for entry in ENTRIES) + "\r\n\r\n"
    verdict, _ = check_history(write("history", text), "register", 100)
    assert verdict.witness[-1] == "no place line 3: process 1 read() → 2"
    assert (
        check_history(write("history", text.replace("2", "1")), "register", 100)[0].name == "PASS"
    )


def verdict_of(write, *entries, more=""):
    lines = (f"{{:process 0, :type :{kind}, :f :{f}, :value {v}{more}}}" for kind, f, v in entries)
    return check_history(write("history", "\n".join(lines)), "register", 100)[0].name


def done(f, asked, answered=None):
    return ("invoke", f, asked), ("ok", f, answered or asked)


def test_a_failed_cas_did_not_take_place_and_tells_nothing(write):
    past = (*done("write", 1), ("invoke", "cas", "[1 2]"), ("fail", "cas", "[1 2]"))
    assert verdict_of(write, *past, *done("read", "nil", 1)) == "PASS"
    assert verdict_of(write, *past, *done("read", "nil", 2)) == "FAIL"


def test_independent_keys_are_checked_apart(write):
    past = (*done("write", "[7 1]"), *done("write", "[8 2]"), *done("cas", "[7 [1 3]]"))
    assert verdict_of(write, *past, *done("read", "[8 nil]", "[8 2]")) == "PASS"
    assert verdict_of(write, *past, *done("read", "[7 nil]", "[7 2]")) == "FAIL"
    pairs = (*done("write", "[7 1]"), *done("write", "[8 2]"), *done("read", "nil", "[7 1]"))
    assert verdict_of(write, *pairs) == "FAIL"  # This is one register, whose values are pairs.


@pytest.mark.parametrize(
    ("written", "read", "verdict"),
    [
        ("{:a 1, :b {:c 2, :d 3}}", "{:b {:d 3, :c 2}, :a 1}", "PASS"),
        ("[#{1 [2]} 1.50 true]", "(#{(2) 1} 1.5 true)", "PASS"),
        ("1", "true", "FAIL"),
        ("1", "1.0", "FAIL"),
        ("[0]", "[false]", "FAIL"),
        ("{:a [1]}", "{:a [true]}", "FAIL"),
        ("#{1 true 1.0}", "#{1 true}", "FAIL"),
        (":a", '"a"', "FAIL"),
        ("{:a 1}", "[[:a 1]]", "FAIL"),
        ("{}", "[]", "FAIL"),
    ],
)
def test_values_are_equal_as_in_clojure(write, written, read, verdict):
    assert verdict_of(write, *done("write", written), *done("read", "nil", read)) == verdict


def json_verdict(write, *rows, fields=(), model="register"):
    names = ("process", "type", "f", "value", *fields)
    lines = (json.dumps(dict(zip(names, row, strict=False))) for row in rows)
    return check_history(write("history", "\n".join(lines)), model, 100)[0].name


def test_json_values_and_keys_keep_their_types(write):
    def verdict(written, read, key=1):
        rows = [(0, kind, "put", written, 1) for kind in ("invoke", "ok")]
        rows += [(0, "invoke", "get", None, key), (0, "ok", "get", read, key)]
        return json_verdict(write, *rows, fields=["key"], model="kv")

    assert verdict({"a": 1, "b": 2}, {"b": 2, "a": 1}) == verdict(None, None) == "PASS"
    assert verdict(1, True) == verdict("x", "x", key=True) == "FAIL"


def stamped(stamps, read):
    """A write of 1 and then a read, in the file's order."""
    rows = [(0, "invoke", "write", 1), (0, "ok", "write", 1)]
    rows += [(1, "invoke", "read", None), (1, "ok", "read", read)]
    return [(*row, *stamp) for row, stamp in zip(rows, stamps, strict=True)]


@pytest.mark.parametrize(
    ("fields", "stamps"),
    [
        (["index"], [[2], [3], [0], [1]]),
        (["time"], [[10.5], [11], [9], ["9.5"]]),
        (["time"], [[f"2024-01-01T00:00:0{n}Z"] for n in (3, 4, 1, 2)]),
        (["index", "time"], [[2, 0], [3, 1], [0, 2], [1, 3]]),
        (["index", "time"], [[0, 7], [1, 8], [0, 5], [1, 6]]),
    ],
)
def test_a_file_that_is_out_of_order_is_sorted(write, fields, stamps):
    assert json_verdict(write, *stamped(stamps, 1), fields=fields) == "FAIL"
    assert json_verdict(write, *stamped(stamps, None), fields=fields) == "PASS"


def test_equal_times_have_an_order_only_in_a_file_that_is_in_order(write):
    rows = stamped([[1], [2], [2], [3]], None)
    assert json_verdict(write, *rows, fields=["time"]) == "FAIL"
    assert json_verdict(write, *rows[1:], rows[0], fields=["time"]) == "UNKNOWN"


@pytest.mark.parametrize(
    ("field", "stamps", "message"),
    [
        ("time", [[3], [], [1], [2]], "line 3: its :time is less"),
        ("index", [[0], [1], [0], [1]], "line 3: its :index is less"),
        ("time", [[1], ["noon"], [3], [4]], "line 2: its :time is 'noon'"),
    ],
)
def test_a_file_that_cannot_be_sorted_is_refused(write, field, stamps, message):
    with pytest.raises(wl.InputError, match=message):
        json_verdict(write, *stamped(stamps, 1), fields=[field])


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ((1, "ok", "put", "x", "b"), "has the :key 'b', but at line 1 process 1 invoked 'a'"),
        ((1, "fail", "put", "x", "b"), "has the :key 'b'"),
        ((1, "ok", "append", "x", "a"), "has the :f 'append'"),
        ((1, "ok", "put", "y", "a"), "has the :value 'y'"),
        ((True, "ok", "put", "x", "a"), "process True ends a put that it never invoked"),
        ((1, "invoke", "get", None, "a"), "before its operation at line 1 has ended"),
    ],
)
def test_an_end_must_be_that_of_its_invocation(write, end, message):
    with pytest.raises(wl.InputError, match=message):
        json_verdict(write, (1, "invoke", "put", "x", "a"), end, fields=["key"], model="kv")


def test_an_independent_end_must_have_the_key_of_its_invocation(write):
    with pytest.raises(wl.InputError, match="has the :key 8"):
        verdict_of(write, *done("write", "[7 1]"), *done("read", "[7 nil]", "[8 1]"))


def test_only_a_string_can_be_appended_to(write):
    rows = (0, "invoke", "put", 1, "k"), (1, "invoke", "append", "x", "k")
    with pytest.raises(wl.InputError, match="this put must be a string"):
        json_verdict(write, *rows, fields=["key"], model="kv")


@pytest.mark.parametrize(
    "value",
    [
        '#object[java.net.SocketTimeoutException 0x5e2c3d18 "it\'s #late"]',
        '#object["[B" 0x1 "[B@1"]',
        '#error {:trace [[jepsen.core$run_BANG_ invoke\' "core.clj" 9]]}',
        "[can't :won't 'quoted #'a.b/c inc'' \\' ##Inf]",
        '#jepsen.history.Op{:at #inst "2020-01-01", :like #"a+"}',
    ],
)
def test_whatever_clojure_prints_beside_an_operation_is_read(write, value):
    history = (*done("write", '"it\'s #1"'), *done("read", "nil", '"it\'s #1"'))
    assert verdict_of(write, *history, more=f", :error {value}") == "PASS"
    assert verdict_of(write, *history, *done("read", "nil", '"its 1"')) == "FAIL"


@pytest.mark.parametrize(
    "text",
    ["", "hello", "{:process 0", FORMS["log"](*ENTRIES[3]), FORMS["edn"](0, "invoke", "put", 1)],
)
def test_what_is_no_history_is_never_a_pass(write, text):
    with pytest.raises(wl.InputError):
        check_history(write("history", text), "register", 100)


def test_the_limit_gives_unknown(cli, write):
    entries = [(n, "invoke", "write", n + 1) for n in range(24)] + [
        (99, "invoke", "read", None),
        (99, "ok", "read", 77),
    ]
    history = write("hard.edn", "\n".join(FORMS["edn"](*entry) for entry in entries))
    done = cli("linearizable", history, "--model", "register", "--limit", 5000, "--json")
    assert (done.returncode, done.json["verdict"]) == (3, "UNKNOWN")


@dataclass
class Counter:
    count: int = 0

    def on_message(self, ctx, call):
        self.count += 1
        ctx.send(ctx.sender, wl.Return(call.subject, self.count))


class Client:
    waiting = None

    def on_message(self, ctx, body):
        if ctx.sender is None:
            self.waiting = body.subject
            ctx.decide(body)
            ctx.send("counter", body)
        elif body.subject == self.waiting:
            self.waiting = None
            ctx.decide(body)


def test_as_an_invariant_with_a_users_own_model():
    @wl.scenario
    def scenario(world):
        world.role("counter", Counter())
        world.role("client", Client())
        for number in (1, 2):
            world.observe("client", wl.Call(number, "increment"), at=10 * number)
        world.allow(wl.Duplicate(up_to=12, on=[wl.Call]))
        world.check(wl.linearizable(lambda count, call: (count + 1, count + 1), 0))

    [failure] = search(scenario).failures
    assert (failure.invariant, len(failure.schedule)) == ("history.linearizable", 1)


class Decider:
    def on_message(self, ctx, body):
        ctx.decide(body)


def register(state, call):
    return (call.argument, None) if call.name == "write" else (state, state)


def recorded(*bodies):
    @wl.scenario
    def scenario(world):
        world.role("client", Decider())
        for tick, body in enumerate(bodies):
            world.observe("client", body, at=tick)
        world.check(wl.linearizable(register))

    return wl.replay(scenario).verdict


def test_the_invariant_tells_true_from_1():
    write, read = (wl.Call("w", "write", (1,), key=1), wl.Return("w")), wl.Call("r", "read", key=1)
    assert recorded(*write, read, wl.Return("r", (1,))) == "PASS"
    assert recorded(*write, read, wl.Return("r", (True,))) == "FAIL"
    assert recorded(*write, wl.Call("r", "read", key=True), wl.Return("r", (1,))) == "FAIL"
    assert recorded(wl.Call(1, "read"), wl.Return(True)) == "UNKNOWN"
    timed_out = wl.Call("t", "write", (True,), key=1)
    assert recorded(*write, timed_out, read, wl.Return("r", (True,))) == "PASS"
