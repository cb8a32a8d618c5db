"""Signals inside a process. The real interpreter says what each program must give."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest
import signal_programs
from helpers import Note, search

import worldline as wl
from worldline.machine import landlock


def run(main, *args):
    return wl.replay(wl.scenario(lambda world: world.process("p", main, *args)))


@pytest.mark.parametrize("program", signal_programs.PROGRAMS)
def test_a_program_gives_what_a_real_process_does(program):
    words = [sys.executable, signal_programs.__file__, program.__name__]
    real = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    replayed = run(program)
    assert replayed.verdict == "PASS", replayed.failures
    assert repr(replayed.trace.state("p").result) == real.strip()


@pytest.mark.parametrize(
    ("end", "how"),
    [
        (lambda: signal.alarm(1), "was ended by SIGALRM"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was ended by SIGKILL"),
        (lambda: signal.raise_signal(signal.SIGINT), "was ended by SIGINT"),
        (lambda: os.abort(), "was ended by SIGABRT"),
        (lambda: os._exit(3), "exited with status 3"),
    ],
)
def test_a_default_action_ends_the_process(end, how):
    def main():
        try:
            end()
            time.sleep(2)
        finally:
            wl.context().decide(Note("cleaned up"))

    replayed = run(main)
    [failure] = replayed.failures
    assert (failure.invariant, failure.reason) == ("process.exited", f"p {how}")
    assert bool(replayed.trace.decisions()) == ("SIGINT" in how)


def test_no_signal_reaches_a_real_process():
    def main(pid):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for send in (os.kill, os.killpg):
            with pytest.raises(ProcessLookupError):
                send(pid, signal.SIGTERM)
        signal.alarm(1_000)
        os._exit(0)

    before = signal.getsignal(signal.SIGTERM)
    words = [sys.executable, "-c", "input()"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True) as child:
        assert run(main, child.pid).verdict == "PASS"
        child.communicate(b"\n")
    assert child.returncode == 0 and signal.getsignal(signal.SIGTERM) == before
    assert signal.getitimer(signal.ITIMER_REAL)[0] < 900


@pytest.mark.skipif(landlock._version() < 6, reason="needs Linux 6.12")
def test_no_signal_from_c_reaches_a_real_process():
    def main(pid):
        assert ctypes.CDLL(None).kill(pid, signal.SIGTERM) == -1

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        scenario = wl.scenario(lambda world: world.process("p", main, child.pid))
        assert search(scenario).verdict == "PASS"
        child.communicate(b"\n")
    assert child.returncode == 0


def test_to_wait_for_a_signal_is_no_deadlock():
    assert run(lambda: signal.pause()).verdict == "PASS"
