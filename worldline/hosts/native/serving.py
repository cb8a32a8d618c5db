"""Runs one thread from each stop to the next, and hands each system call to its handler."""

from __future__ import annotations

import errno
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from worldline.hosts.native import signals, spins
from worldline.hosts.native.calls.table import HANDLERS
from worldline.hosts.native.tasks import Interrupted, Thread
from worldline.hosts.native.tracee import (
    AT_CALL,
    CONTINUE,
    INTERRUPTED,
    TO_NEXT_CALL,
    TRAPPED,
    Gone,
    signed,
)
from worldline.hosts.native.x86_64 import NAMES, NUMBER, RESULT
from worldline.kernel.host import Finding, Runaway
from worldline.model.errors import UNKNOWN_CALL, InputError, Mistake, summary

# For a thread that never blocks. They are prime, so that a loop is not always stopped at one place.
_CALLS_IN_TURN, _CALLS_IN_TICK = 1_009, 50_021
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)


@contextmanager
def watching(name: str) -> Iterator[None]:
    """Threads take their turns inside this."""
    spins.watch(True)
    try:
        yield
    except Gone:
        raise Runaway(f"the real machine killed a process of {name}") from None
    except (Finding, InputError):
        raise
    except Exception as error:  # It is no fault of the program's, so it must not fail the world.
        raise Runaway(f"the supervisor of {name} failed, with {summary(error)}") from None
    finally:
        spins.watch(False)


def serve(thread: Thread) -> None:
    """It ends with the thread, by `GreenletExit`."""
    tracee, process, machine = thread.tracee, thread.process, thread.machine
    passed_signal, may_raise = 0, True
    while True:
        if machine.is_halted or machine.signals or process.is_stopped:
            thread.give_way(goes_first=True)
        how = CONTINUE
        if thread.pending or process.pending:
            how = TO_NEXT_CALL  # Any call may unblock a signal, and most do not stop it.
            if may_raise:
                thread.raise_signal()
        reason = thread.run(how, passed_signal)
        passed_signal, may_raise = 0, True
        if reason == TRAPPED:
            _answer_call(thread)
            thread.calls_since_blocking += 1
            if not thread.calls_since_blocking % _CALLS_IN_TICK:
                thread.rest()
            elif not thread.calls_since_blocking % _CALLS_IN_TURN:
                thread.give_way()
        elif reason == AT_CALL:
            may_raise = signed(tracee.registers[RESULT]) != -errno.ENOSYS  # That is, after it.
        elif reason == INTERRUPTED:
            passed_signal = _on_signal(thread, spins.look_into(thread))
        else:
            passed_signal, may_raise = _on_signal(thread, reason), False


def _answer_call(thread: Thread) -> None:
    tracee, number = thread.tracee, thread.tracee.registers[NUMBER]
    if (handler := HANDLERS.get(number)) is None:
        raise Mistake(
            UNKNOWN_CALL,
            f"{thread.process.program} in {thread.machine.name} made the system call "
            f"{NAMES.get(number, number)}, which a world does not have. Turn off the feature that "
            "needs it.",
        )
    idle_calls = thread.idle_calls
    tracee.is_in_handler = tracee.is_before_call = True
    try:
        result = handler(thread)
    except OSError as error:
        result = -(error.errno or errno.EIO)
    except Interrupted as interrupted:
        found = thread.next_signal()
        if interrupted.may_restart and found:
            if thread.process.action(found.number).flags & signals.RESTARTS:
                return tracee.repeat()
        result = -errno.EINTR
    finally:
        tracee.is_in_handler = False
    if thread.idle_calls == idle_calls:
        thread.idle_calls = 0
    if result is not None:
        tracee.answer(result)


def _on_signal(thread: Thread, number: int) -> int:
    """Gives the signal to pass on, or 0. Only the world's own and the thread's faults are."""
    tracee, process = thread.tracee, thread.process
    if thread.raised is not None and thread.raised.number == number:
        tracee.set_signal_info(thread.raised.info())
        thread.raised = None
    elif (
        number not in _FAULTS
        or struct.unpack_from("8xi", tracee.signal_info())[0] <= 0
        or (number == signal.SIGSEGV and _read_counter(thread))
    ):
        return 0
    elif process.action(number).handler <= signals.IGNORE or thread.blocks(number):
        process.end(number)
    if process.action(number).flags & signals.RESETS:
        del process.actions[number]
    return number


def _read_counter(thread: Thread) -> bool:
    """The counter runs at one cycle a nanosecond."""
    clock = thread.machine.clock
    if not thread.tracee.answer_counter(clock.origin_ns + clock.elapsed_ns()):
        return False
    thread.idle()
    clock.read_by(thread)
    return True
