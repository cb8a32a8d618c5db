"""Each checker, with a planted fault that it must catch."""

from dataclasses import dataclass

import pytest
from helpers import Note, Relay, on, pair, search

import worldline as wl


def asserts(trace):
    assert len(trace.decisions()) == 3, "not three"


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (lambda trace: True, "PASS"),
        (lambda trace: None, "PASS"),
        (lambda trace: wl.Pass(), "PASS"),
        (lambda trace: False, "FAIL"),
        (lambda trace: wl.Fail("why", trace.decisions()), "FAIL"),
        (asserts, "FAIL"),
        (lambda trace: wl.Unknown("why"), "UNKNOWN"),
        (lambda trace: 1 / 0, "UNKNOWN"),
        (lambda trace: (False for _ in trace.decisions()), "UNKNOWN"),
    ],
)
def test_three_values(check, verdict):
    result = search(pair(wl.Drop(), checks=[wl.invariant("it")(check)]))
    assert result.verdict == verdict
    assert result.evidence == {"PASS": "PROVED_WITHIN_MODEL", "FAIL": "FAILED"}.get(
        verdict, verdict
    )
    assert all(failure.witness for failure in result.failures)


def test_eventually_waits_for_the_faults_to_end():
    scenario = pair(checks=[wl.eventually("both")(lambda trace: len(trace.decisions()) == 2)])
    verdicts = [
        wl.replay(scenario, s).verdict
        for s in ([on("delay", by=9)], [on("delay", by=99)], [on("drop")])
    ]
    assert verdicts == ["PASS", "UNKNOWN", "FAIL"]


def test_a_sometimes_that_never_held():
    scenario = pair(
        wl.Drop(), budget=2, checks=[wl.sometimes("none")(lambda trace: not trace.decisions())]
    )
    assert (search(scenario).verdict, search(scenario).never_held) == ("PASS", [])
    covered, sampled = search(scenario, budget=1), search(scenario, branches=1)
    assert (covered.verdict, covered.never_held) == ("FAIL", ["none"])
    assert (sampled.evidence, sampled.never_held) == ("UNKNOWN", ["none"])


BOARD = {}


@dataclass
class Poster:
    board: dict | None

    def on_message(self, ctx, body):
        (BOARD if self.board is None else self.board)["latest"] = body
        ctx.send("b", body)


@dataclass
class Peeker:
    """When nothing has come in time, it looks at the board."""

    board: dict | None
    style: str
    known: Note | None = None

    def on_start(self, ctx):
        ctx.set_timer("decide", after=4)

    def on_message(self, ctx, body):
        self.known = body

    def on_timer(self, ctx, name):
        if self.style == "cites":
            ctx.decide(Note("done"), because=[Note("x")])
        elif self.style != "honest":
            self.known = self.known or (BOARD if self.board is None else self.board).get("latest")
        if self.style in ("decides", "honest"):
            ctx.decide(self.known or Note("nothing"))


@pytest.mark.parametrize("shared", ["argument", "global"])
@pytest.mark.parametrize(
    ("style", "invariant"),
    [
        ("decides", "decision.used_only_receipts"),
        ("cites", "decision.used_only_receipts"),
        ("keeps", "knowledge.subset_of_receipts"),
        ("honest", None),
    ],
)
def test_leaky_roles(shared, style, invariant):
    @wl.scenario
    def scenario(world):
        board = {} if shared == "argument" else None
        world.role("a", Poster(board))
        world.role("b", Peeker(board, style))
        world.observe("a", Note("x"), at=1)
        world.allow(wl.Delay(up_to=5))

    failures = search(scenario).failures
    assert [(f.invariant, f.schedule) for f in failures] == (
        [(invariant, [on("delay", nth=1, by=3)])] if invariant else []
    )
    assert all(failure.witness for failure in failures) and not BOARD


@pytest.mark.parametrize(("label", "verdict"), [(Note, "FAIL"), ("pin", "FAIL"), ("other", "PASS")])
def test_a_secret_that_reaches_a_role(label, verdict):
    @wl.scenario
    def scenario(world):
        world.role("a", Relay())
        world.role("b", object())
        world.observe("a", Note("the pin is 1234"))
        world.secret(label, hidden_from="b")

    assert wl.replay(scenario).failed == ["secret.never_in_view"] * (verdict == "FAIL")


def test_an_invariant_may_close_over_a_role():
    @wl.scenario
    def scenario(world):
        pair(wl.Drop())(world)
        recorder = world._plan.roles["b"]
        world.check(wl.invariant("both")(lambda trace: len(recorder.got) == 2))

    assert [len(failure.schedule) for failure in search(scenario).failures] == [1]


def test_a_handler_that_raises_is_a_finding():
    class Fragile:
        def on_message(self, ctx, body):
            return {}[body.subject]

    @wl.scenario
    def scenario(world):
        world.role("b", Fragile())
        world.observe("b", Note("x"))

    [failure] = search(scenario).failures
    assert (
        failure.invariant == "role.raised" and "KeyError: 'x' at test_checks.py:" in failure.reason
    )
    assert "return {}[body.subject]" in failure.witness[-1]["text"]


NONDETERMINISTIC = """
    import random, time, uuid
    from time import monotonic

    @dataclass(frozen=True)
    class Note:
        subject: object = None

    class Role:
        late = False

        def on_start(self, ctx):
            ctx.send("a", Note())

        def on_message(self, ctx, body):
            if ctx.now > 1:  # Only under a fault.
                ctx.decide(Note(EXPRESSION))

    @wl.scenario
    def scenario(world):
        world.role("a", Role())
        world.allow(wl.Delay(up_to=2))
        world.check(wl.invariant("any")(lambda trace: HOLDS))
"""


@pytest.mark.parametrize("holds", ["True", "not trace.decisions()"])
@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("int(time.time()) % 2", "wall clock"),
        ("monotonic()", "wall clock"),
        ("random.random() < 0.5", "global random"),
        ("uuid.uuid4().hex", "os.urandom"),
        ("tuple({'left', 'right'})", "set"),
    ],
)
def test_nondeterminism_is_neither_a_finding_nor_a_proof(write, expression, cause, holds):
    result = wl.explore(
        write("odd.py", NONDETERMINISTIC.replace("EXPRESSION", expression).replace("HOLDS", holds))
    )
    assert (result.verdict, result.evidence, result.failures) == ("UNKNOWN", "UNKNOWN", [])
    assert cause in result.nondeterminism["cause"]
    assert "a decides Note" in result.nondeterminism["first_difference"]["one"]


def test_an_unreachable_sometimes_is_told_as_such(tmp_path):
    never = wl.sometimes("never")(lambda trace: False)
    run_dir = tmp_path / wl.explore(pair(wl.Drop(), checks=[never]), out=tmp_path).run_dir
    assert "holds in none" in (run_dir / "junit.xml").read_text()
