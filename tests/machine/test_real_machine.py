"""A small share of `experiments/real_machine.py`: threads, signals, kills and files' metadata."""

import signal
import sys

import pytest

from experiments.real_machine import KINDS, check, faults_needed
from worldline.kernel.disk import Disk
from worldline.machine.file_status import File
from worldline.machine.signals import Signals
from worldline.machine.threads import Scheduler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is Linux that is modelled")


@pytest.mark.parametrize("kind", ["threads", "signals", "kills", "terminations", "metadata"])
def test_real_outcomes_are_among_those_explored(kind):
    for seed in range(list(KINDS).index(kind), 5 * len(KINDS), len(KINDS)):
        _, faults, script, real = check(seed)
        assert faults is not None, (script, real)


@pytest.mark.parametrize(
    ("kind", "script", "planted"),
    [
        (
            "metadata",
            [("create", "a", "b", 0o755), ("chmod", "a", "b", 0o700)],
            (File, "update", lambda *_: None),
        ),
        (
            "signals",
            [(step, int(signal.SIGUSR1)) for step in ("handle", "block", "kill", "unblock")],
            (Signals, "_is_held", lambda *_: False),
        ),
    ],
    ids=["no times", "no masks"],
)
def test_it_catches_a_machine_that_gives_another_outcome(monkeypatch, kind, script, planted):
    real = KINDS[kind].real(script, None)
    assert faults_needed(KINDS[kind], script, real) == 0
    monkeypatch.setattr(*planted)
    assert faults_needed(KINDS[kind], script, real) is None


@pytest.mark.parametrize(
    ("kind", "script", "real", "planted"),
    [
        (
            "threads",
            [("add",), ("add",)],
            [[[None], [None]], 1, [], [], b"old"],
            (Scheduler, "may_preempt", property(lambda _: False, lambda *_: None)),
        ),
        (
            "kills",
            [("large", "a", "b")],
            [[], [("a", 0o044, 8_192, b"0" * 9, b"0" * 9)]],
            (Disk, "short_writes", lambda _: {}),
        ),
    ],
    ids=["no switch between lines", "no kill inside a write"],
)
def test_it_catches_a_machine_that_lacks_a_site(monkeypatch, kind, script, real, planted):
    """The real machine shows these outcomes only now and then, so they are written out."""
    assert faults_needed(KINDS[kind], script, real) == 1
    monkeypatch.setattr(*planted, raising=False)
    assert faults_needed(KINDS[kind], script, real) is None
