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
