"""A mistake in a scenario is never a pass."""

import asyncio
import ssl
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import pytest
from helpers import Note, pair, search

import worldline as wl


def alone(role, *checks):
    @wl.scenario
    def scenario(world):
        world.role("a", role())
        world.observe("a", Note("x"))
        world.check(*checks)

    return scenario


def reasons(result):
    assert result.verdict == "UNKNOWN"
    return " ".join(entry["reason"] for entry in result.unknown)


class ArrayBool:
    """As NumPy's bool is seen from outside."""

    shape = ()

    def __init__(self, value):
        self.value = value

    def item(self):
        return self.value


@pytest.mark.parametrize("decorator", [wl.invariant, wl.always, wl.eventually, wl.sometimes])
@pytest.mark.parametrize("value", [(False, "why"), "why", "", [False], [], 1, 0, ArrayBool(1)])
def test_an_invariant_that_returns_no_bool_is_unknown(decorator, value):
    result = search(pair(checks=[decorator("odd")(lambda _: value)]))
    assert f"returned a {type(value).__name__}. Return a bool" in reasons(result)


def test_an_async_invariant_is_told_to_be_plain():
    async def check(trace):
        return False

    assert "not async def" in reasons(search(pair(checks=[wl.invariant("odd")(check)])))


@pytest.mark.parametrize(
    ("value", "verdict"), [(ArrayBool(True), "PASS"), (ArrayBool(False), "FAIL"), (None, "PASS")]
)
def test_a_bool_of_an_array_counts_as_one(value, verdict):
    assert search(pair(checks=[wl.invariant("it")(lambda _: value)])).verdict == verdict


ASSERTS = """
    import helper

    class Role:
        def on_start(self, ctx):
            pass

    @wl.invariant("never")
    def never(trace):
        assert trace is None

    @wl.scenario
    def in_invariant(world):
        world.role("a", Role())
        world.check(never)

    @wl.scenario
    def in_module(world):
        world.process("a", helper.main)

    @wl.scenario
    def in_command(world):
        world.command("a", "python helper.py", env={"PYTHONOPTIMIZE": "2"})
"""
HELPER = """
    def main():
        assert not main

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize("where", ["in_invariant", "in_module", "in_command"])
def test_assertions_are_on_under_optimization(cli, write, where):
    write("helper.py", HELPER)
    done = cli("explore", f"{write('s.py', ASSERTS)}:{where}", env={"PYTHONOPTIMIZE": "1"})
    assert done.returncode == 1, done.stdout


def test_assertions_come_back_in_code_that_was_loaded_first(write, tmp_path):
    write("helper.py", HELPER)
    write("s.py", ASSERTS)
    code = "import s, worldline as wl; print(*wl.replay(s.in_invariant).failed,"
    code += "*wl.replay(s.in_module).failed)"
    done = subprocess.run(
        [sys.executable, "-OO", "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["never", "process.assertion"], done.stderr


def role_with(name, **others):
    def method(self, ctx, body=None):
        pass

    return type("Role", (), {name: method, "__module__": __name__, **others})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("on_messsage", "on_message"),
        ("on_mesage", "on_message"),
        ("onMessage", "on_message"),
        ("on_msg", "on_message"),
        ("on_timeout", "on_timer"),
        ("on_strat", "on_start"),
        ("on_restrat", "on_restart"),
    ],
)
def test_a_misspelt_handler_is_unknown(name, meant):
    result = search(alone(role_with(name)))
    assert f"Role.{name} is not a handler" in reasons(result)
    assert f"Did you mean {meant!r}?" in reasons(result)


class Base:
    def on_message(self, ctx, body):
        pass


class MisspeltOverride(Base):
    def on_mesage(self, ctx, body):
        pass


def test_a_misspelt_override_is_unknown_though_its_base_has_the_handler():
    assert "on_mesage" in reasons(wl.replay(alone(MisspeltOverride)))


class Calls:
    def on_message(self, ctx, body):
        self.on_messages(ctx)

    def on_messages(self, ctx):
        pass


class Dispatches:
    def on_message(self, ctx, body):
        getattr(self, f"on_{body.subject}", print)

    def on_timeout(self, ctx):
        pass


TABLE = {}


class Registers:
    def on_message(self, ctx, body):
        TABLE.get(body.subject)

    def on_timeout(self, ctx):
        pass

    TABLE["late"] = on_timeout


@pytest.mark.parametrize("role", [Calls, Dispatches, Registers, role_with("on_stop")])
def test_a_method_that_is_called_or_unlike_a_handler_is_no_mistake(role):
    assert search(alone(role)).evidence == "PROVED_WITHIN_MODEL"


@pytest.mark.parametrize(
    "read",
    [
        lambda trace: trace.decisions("Ntoe"),
        lambda trace: trace.truth("Ntoe"),
        lambda trace: trace.as_known_at("b", 9).latest("Ntoe"),
    ],
)
def test_a_misspelt_schema_in_an_invariant_is_unknown(read):
    result = search(pair(checks=[wl.invariant("none")(lambda trace: not read(trace))]))
    assert "'Ntoe' is not the name of any body's class. Did you mean 'Note'?" in reasons(result)


class Recalls:
    def on_message(self, ctx, body):
        try:
            ctx.latest("Ntoe")
        except Exception:
            ctx.decide(body)


def test_a_misspelt_schema_in_a_role_or_a_fault_is_unknown():
    assert "'Ntoe' is not" in reasons(search(alone(Recalls)))
    assert "'Ntoe' is not" in reasons(search(pair(wl.Drop(on=["Ntoe"]), wl.Delay(up_to=1))))


@dataclass(frozen=True)
class Urgent(Note):
    pass


class Decides:
    def on_start(self, ctx):
        ctx.decide(Urgent("x"))


@pytest.mark.parametrize(("name", "verdict"), [("Note", "FAIL"), ("Sealed", "PASS")])
def test_a_schema_as_text_matches_subclasses_and_may_match_nothing(name, verdict):
    none = wl.invariant("none")(lambda trace: not trace.decisions(name))
    assert search(alone(Decides, none)).verdict == verdict


def test_a_schema_that_only_a_command_declares_is_known(write):
    write("app.py", "@dataclass(frozen=True)\nclass OnlyInTheCommand:\n    pass\n")
    text = """
        @wl.scenario
        def s(world):
            world.command("app", "python app.py")
            world.check(wl.invariant("no")(lambda trace: not trace.decisions("OnlyInTheCommand")))
    """
    assert wl.replay(write("s.py", text)).verdict == "PASS"


def test_a_list_of_schemas_is_refused():
    none = wl.invariant("none")(lambda trace: not trace.decisions([Note]))
    with pytest.raises(wl.InputError, match="one class, or its name"):
        search(pair(checks=[none]))


class Deposit(NamedTuple):
    amount: int


class Withdraw(NamedTuple):
    amount: int


class Kind(Enum):
    A = 1


ALIKE = [
    [Deposit(5), Withdraw(5), (5,), "(5,)"],
    [(Deposit(5),), (Withdraw(5),), ((5,),)],
    [Kind.A, "Kind.A"],
    [1, True, 1.0],
    [0, 1, True, 1.0],
]


@dataclass(frozen=True)
class Picked:
    value: object


@dataclass
class Chooses:
    values: tuple

    def on_start(self, ctx):
        ctx.decide(Picked(ctx.choose("value", self.values)))


class Sends:
    def on_start(self, ctx):
        ctx.send("b", Picked(None))


class Echoes:
    def on_message(self, ctx, body):
        ctx.decide(body)


@pytest.mark.parametrize("how", ["world", "ctx", "corrupt"])
@pytest.mark.parametrize("values", ALIKE)
def test_values_of_different_types_are_different_choices(how, values):
    for wanted in map(repr, values):

        @wl.scenario
        def scenario(world, wanted=wanted):
            if how == "corrupt":
                world.role("a", Sends())
                world.role("b", Echoes())
                world.allow(wl.Corrupt("value", values))
            else:
                own = [world.choose("value", values)] if how == "world" else values
                world.role("a", Chooses(tuple(own)))
            last = wl.invariant("not")(lambda t: repr(t.decisions()[0].body.value) != wanted)
            world.check(last)

        result = search(scenario)
        assert result.verdict == "FAIL", wanted
        assert wl.replay(scenario, result.failures[0].schedule).verdict == "FAIL"


@dataclass(frozen=True)
class Sealed:
    note: Note


class Rewrites:
    def on_start(self, ctx):
        body = Sealed(Note("x", 500))
        ctx.decide(body)
        ctx.send("b", body)
        object.__setattr__(body.note, "value", 100)


class RewritesWhatItGets:
    def on_message(self, ctx, body):
        ctx.decide(body)
        vars(body.note)["value"] = vars(ctx.latest(Sealed).note)["value"] = 100


def rewrites():
    Rewrites().on_start(wl.context())


force = object.__setattr__


@pytest.mark.parametrize(
    "change", [lambda body: force(body, "value", 100), lambda body: body.__init__("x", 100)]
)
def test_a_decision_is_not_changed_by_an_alias_or_a_constructor(change):
    class Role:
        def on_start(self, ctx):
            ctx.decide(body := Note("x", 500))
            change(body)

    assert wl.replay(alone(Role)).trace.decisions()[0].body.value == 500


@pytest.mark.parametrize("is_process", [False, True])
def test_what_the_trace_recorded_never_changes(is_process):
    @wl.scenario
    def scenario(world):
        world.process("a", rewrites) if is_process else world.role("a", Rewrites())
        world.role("b", RewritesWhatItGets())

    events = wl.replay(scenario).trace.events(Sealed)
    assert [event.body.note.value for event in events] == [500] * 4


def test_a_command_cannot_rewrite_its_decision(write):
    text = """
        @dataclass(frozen=True)
        class Charge:
            amount: int

        wl.context().decide(charge := Charge(500))
        object.__setattr__(charge, "amount", 100)
    """
    line = ["python", write("app.py", text)]
    trace = wl.replay(wl.scenario(lambda world: world.command("app", line))).trace
    assert trace.decisions()[0].body.amount == 500


@pytest.mark.parametrize("has_tls", [False, True])
@pytest.mark.parametrize(
    ("writes", "verdict"),
    [([b"a heron-42 b"], "FAIL"), ([b"a her", b"o", b"n-42"], "FAIL"), ([b"heron-43"], "PASS")],
)
def test_a_secret_is_seen_as_its_receiver_reads_it(has_tls, writes, verdict):
    server_tls = client_tls = None
    if has_tls:
        authority = pytest.importorskip("trustme").CA()
        server_tls, client_tls = map(
            ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT)
        )
        authority.issue_cert("vendor").configure_cert(server_tls)
        authority.configure_trust(client_tls)

    async def vendor():
        async def read(reader, writer):
            await reader.read()

        await (await asyncio.start_server(read, port=7000, ssl=server_tls)).serve_forever()

    async def client():
        _, writer = await asyncio.open_connection("vendor", 7000, ssl=client_tls)
        for data in writes:
            writer.write(data)
            await asyncio.sleep(0.01)

    @wl.scenario
    def scenario(world):
        world.process("vendor", vendor, daemon=True)
        world.process("client", client, after="vendor:7000")
        world.secret("heron-42", hidden_from="vendor")

    assert wl.replay(scenario).verdict == verdict
