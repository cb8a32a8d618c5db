"""Signals inside a process, as signal(7) and the manual of `signal` describe them.

None reaches a real process. A handler runs in the main thread, when that next waits or calls the
system. The call then goes on, unless the handler raised (PEP 475).
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import faulthandler
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from signal import SIGTERM
from typing import Any

from worldline.kernel.tcp.endpoint import error
from worldline.machine.ambient import is_importing, state
from worldline.machine.native import Change, Redirect, original
from worldline.machine.threads import Thread, either, unsupported
from worldline.model.actions import TERMINATE
from worldline.model.assumptions import HANDLER
from worldline.model.effects import SHARED_LINE, Changed, HandleSigterm, Touch
from worldline.model.errors import caller
from worldline.model.sources import is_engine_file

INIT_PID = 1  # The parent of every process.
_DEFAULT, _IGNORE = int(signal.SIG_DFL), int(signal.SIG_IGN)
_UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}
_IGNORED_BY_DEFAULT = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
_STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_AS_PYTHON_STARTS = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGPIPE: _IGNORE,
    signal.SIGXFSZ: _IGNORE,
}
_real_write = original(os.write)


def name_of(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


class Signals:
    main: Thread  # Set as the program starts.

    def __init__(self, process: Any) -> None:
        """`process` is the `Process`, whose module imports this one."""
        self._process, self._scheduler = process, process.scheduler
        self.handlers: dict[int, Any] = dict(_AS_PYTHON_STARTS.items())
        self.caught: list[int] = []  # Each that has come to a handler.
        self.wakeup_fd = -1
        self.alarm_tick: int | None = None
        self.waiters: list[Thread] = []  # In `pause` or `sigwait`.
        self.pending: set[int] = set()  # Blocked, or waited for.
        self._awaited: list[set[int]] = []
        self._unhandled: set[int] = set()  # Caught, and waiting for the main thread.
        self._masks: dict[Thread, set[int]] = {}
        self._handles_sigterm = False  # As the kernel was last told.
        self._alarm_ns, self._interval = 0, 0.0
        self._in_loops: dict[int, tuple[object, Callable[[], object]]] = {}

    # Sending

    def send(self, number: int, to: Thread | None = None) -> None:
        """Send one to a thread, or else to any thread that does not block it."""
        if self._process.ending.has_ended or not number:
            return
        self._process.ending.is_terminated |= number == SIGTERM
        if self._is_held(number, to):
            self.pending.add(number)
        else:
            self._deliver(number)
        for waiter in self.waiters:
            waiter.wake()

    def _is_held(self, number: int, to: Thread | None = None) -> bool:
        takers = [to] if to else [each for each in self._scheduler.threads if not each.done]
        is_awaited = any(number in numbers for numbers in self._awaited)
        return is_awaited or all(number in self._mask(each) for each in takers)

    def _tell_kernel(self) -> None:
        """The kernel itself ends a process that SIGTERM would, so that it can do so anywhere."""
        handles = self.handlers.get(SIGTERM, _DEFAULT) != _DEFAULT or self._is_held(SIGTERM)
        if handles != self._handles_sigterm and self._process.wants_points(TERMINATE):
            self._handles_sigterm = handles
            self._process.tell(HandleSigterm(handles))

    def _deliver(self, number: int) -> None:
        handler = self.handlers.get(number, _DEFAULT)
        if callable(handler):
            self._catch(number)
        elif handler == _DEFAULT and number in _STOPPING:
            raise unsupported(f"stopping a process with {name_of(number)}", "Allow wl.Pause")
        elif handler == _DEFAULT and number not in _IGNORED_BY_DEFAULT:
            self._process.ending.die(f"was ended by {name_of(number)}")

    def _catch(self, number: int) -> None:
        if number in self._in_loops:
            self._in_loops[number][1]()
        with suppress(OSError):
            if (sock := self._process.sockets.get(self.wakeup_fd)) is not None:
                sock.connection_to_write().write(memoryview(bytes([number])))
            elif self.wakeup_fd >= 0:
                _real_write(self.wakeup_fd, bytes([number]))
        self.caught.append(number)
        self._unhandled.add(number)
        self.main.interruption = self._run_handlers
        if self.main is not state.thread:
            self.main.wake()

    def _run_handlers(self) -> None:
        frame = inner = sys._getframe()
        while is_engine_file(frame.f_code.co_filename) and frame.f_back is not None:
            frame = frame.f_back
        self._unhandled.remove(number := min(self._unhandled))
        if self._unhandled:  # They still run if this one raises.
            self.main.interruption = self._run_handlers
        if callable(handler := self.handlers.get(number)):
            handler(int(number), frame if frame.f_back else inner)
        self.main.take_interruption()

    def offer_sigterm(self, thread: Thread) -> None:
        """Offer Terminate a site between two outputs, which a handler that raises can tell."""
        if thread is self.main and self._may_interrupt() and not is_importing():
            if line := caller():
                self._process.tell(Changed())
                self._process.tell(Touch(SHARED_LINE, line))
        thread.take_interruption()

    def _may_interrupt(self) -> bool:
        """Whether Terminate may run a handler in the middle of the main thread's work."""
        is_handled = self._handles_sigterm and callable(self.handlers.get(SIGTERM))
        return is_handled and SIGTERM not in self._in_loops

    # Handlers

    def set_handler(self, thread: Thread, number: int, handler: Any) -> Any:
        if thread is not self.main:
            raise ValueError("signal only works in main thread of the main interpreter")
        before = self.handlers.get(_valid(number), _DEFAULT)
        if not callable(handler) and handler not in (_DEFAULT, _IGNORE):
            raise TypeError(
                "signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object"
            )
        if number in _UNCATCHABLE:
            raise error(errno.EINVAL)
        thread.take_interruption()
        self.handlers[number] = handler
        if handler == _IGNORE:
            self.pending.discard(number)
        self._tell_kernel()
        if number == SIGTERM and self._may_interrupt():
            self._process.note(HANDLER)
            self.offer_sigterm(thread)
        return before

    def set_wakeup_fd(self, thread: Thread, number: int) -> int:
        if thread is not self.main:
            raise ValueError("set_wakeup_fd only works in main thread of the main interpreter")
        before, self.wakeup_fd = self.wakeup_fd, number
        return before

    def add_to_loop(self, loop: Any, number: int, callback: Any, *args: Any) -> None:
        if state.thread is not self.main:
            raise RuntimeError("set_wakeup_fd only works in main thread of the main interpreter")
        if number in _UNCATCHABLE:
            raise RuntimeError(f"sig {number:d} cannot be caught")
        call_soon = partial(loop.call_soon, callback, *args, context=copy_context())
        self._in_loops[_valid(number)] = (loop, call_soon)
        self.set_handler(self.main, number, lambda *_: None)

    def remove_from_loop(self, loop: object, *numbers: int) -> bool:
        """With no numbers, remove all of the loop's. False if there was none to remove."""
        own = [n for n, (owner, _) in self._in_loops.items() if owner is loop]
        removed = [n for n in own if n in numbers or not numbers]
        for number in removed:
            del self._in_loops[number]
            self.handlers[number] = (
                signal.default_int_handler if number == signal.SIGINT else _DEFAULT
            )
        self._tell_kernel()
        return bool(removed)

    # Blocking and waiting

    def _mask(self, thread: Thread) -> set[int]:
        return self._masks.get(thread, self._masks.get(self.main, set()))

    def set_mask(self, thread: Thread, how: int, numbers: Iterable[int]) -> set[int]:
        given, before = {*map(_valid, numbers)} - _UNCATCHABLE, self._mask(thread)
        masks: dict[int, set[int]] = {
            signal.SIG_BLOCK: before | given,
            signal.SIG_UNBLOCK: before - given,
            signal.SIG_SETMASK: given,
        }
        if how not in masks:
            raise error(errno.EINVAL)
        # Those that have started keep the mask that they inherited.
        self._masks = {each: self._mask(each) for each in self._scheduler.threads}
        self._masks[thread] = masks[how]
        self._tell_kernel()
        for number in sorted(self.pending - masks[how]):
            self.pending.remove(number)
            self.send_own(thread, number, thread)
        return set(before)

    def wait_for(self, thread: Thread, numbers: Iterable[int], seconds: float | None) -> int | None:
        self._awaited.append(wanted := {*map(_valid, numbers)} - _UNCATCHABLE)
        self._tell_kernel()
        try:
            if not thread.wait(lambda: wanted & self.pending, self.waiters, seconds, "a signal"):
                return None
        finally:
            self._awaited.remove(wanted)
            self._tell_kernel()
        self.pending.remove(number := min(wanted & self.pending))
        return number

    def pause(self, thread: Thread) -> None:
        before = len(self.caught)
        thread.wait(lambda: len(self.caught) > before, self.waiters, None, "a signal")

    def are_awaited(self) -> bool:
        """Whether a process that does nothing may be waiting for one, and so is not stuck."""
        has_handler = callable(self.handlers.get(SIGTERM))
        return bool(self.waiters or (has_handler and self._process.wants_points(TERMINATE)))

    def send_own(self, thread: Thread, number: int, to: Thread | None = None) -> None:
        """Send one from inside. If the main thread does, its handler has run by the return."""
        if not 0 <= operator.index(number) < signal.NSIG:
            raise error(errno.EINVAL)
        self.send(number, to)
        thread.take_interruption()

    # The timer

    def timer(self) -> tuple[float, float]:
        if self.alarm_tick is None:
            return 0.0, 0.0
        left_ns = self._alarm_ns - self._scheduler.clock.elapsed_ns()
        return max(1e-6, round(left_ns / 1e9, 6)), self._interval

    def set_timer(self, seconds: float, interval: float = 0.0) -> tuple[float, float]:
        if seconds < 0 or interval < 0:
            raise signal.ItimerError(errno.EINVAL, os.strerror(errno.EINVAL))
        before, clock = self.timer(), self._scheduler.clock
        self.alarm_tick = clock.deadline(seconds) if seconds else None
        self._alarm_ns, self._interval = clock.elapsed_ns() + round(seconds * 1e9), float(interval)
        return before

    def expire(self) -> None:
        if self.alarm_tick is not None and self.alarm_tick <= self._scheduler.tick:
            self.set_timer(self._interval, self._interval)
            self.send(signal.SIGALRM)


def _valid(number: int) -> int:
    if not 0 < operator.index(number) < signal.NSIG:
        raise ValueError("signal number out of range")
    return int(number)


def _of(thread: Thread) -> Signals:
    found: Signals = thread.process.signals
    return found


def _kill(thread: Thread, pid: int, number: int) -> None:
    """Each process is alone on its machine, and leads its own group."""
    if pid == INIT_PID:
        raise error(errno.EPERM)
    if pid and abs(pid) != thread.process.visible_pid():
        if number and thread.process.is_another_roles(abs(pid)):
            raise unsupported("a signal to another role", "Allow wl.Terminate or wl.Crash")
        raise error(errno.ESRCH)
    _of(thread).send_own(thread, number)


def _kill_thread(thread: Thread, ident: int, number: int) -> None:
    to = next((each for each in thread.scheduler.threads if each.ident == ident), _of(thread).main)
    _of(thread).send_own(thread, number, to)


def _alarm(thread: Thread, seconds: int) -> int:
    left = _of(thread).set_timer(operator.index(seconds))[0]
    return max(1, round(left)) if left else 0


def _set_timer(thread: Thread, which: int, seconds: float, interval: float = 0.0) -> Any:
    if which == signal.ITIMER_REAL:
        return _of(thread).set_timer(seconds, interval)
    if seconds:
        raise unsupported("a timer of processor time", "Use signal.ITIMER_REAL")
    return 0.0, 0.0


def _wait_for_info(thread: Thread, numbers: Iterable[int], seconds: float | None = None) -> Any:
    number = _of(thread).wait_for(thread, numbers, seconds)
    return number and signal.struct_siginfo((int(number), 0, 0, 0, 0, 0, 0))


def _refuse_pidfd(*args: Any, **kwargs: Any) -> None:
    raise error(errno.ENOSYS)


_CALLS: dict[Any, dict[str, Any]] = {
    _signal: {
        "signal": lambda t, number, handler: _of(t).set_handler(t, number, handler),
        "getsignal": lambda t, number: _of(t).handlers.get(_valid(number), _DEFAULT),
        "set_wakeup_fd": lambda t, number, **options: _of(t).set_wakeup_fd(t, number),
        "siginterrupt": lambda t, number, flag: None,
        "raise_signal": lambda t, number: _of(t).send_own(t, number, t),
        "pthread_kill": _kill_thread,
        "pidfd_send_signal": _refuse_pidfd,
        "pthread_sigmask": lambda t, how, numbers: _of(t).set_mask(t, how, numbers),
        "sigpending": lambda t: set(_of(t).pending),
        "sigwait": lambda t, numbers: _of(t).wait_for(t, numbers, None),
        "sigwaitinfo": _wait_for_info,
        "sigtimedwait": _wait_for_info,
        "pause": lambda t: _of(t).pause(t),
        "alarm": _alarm,
        "setitimer": _set_timer,
        "getitimer": lambda t, which: _of(t).timer() if not which else (0.0, 0.0),
    },
    os: {
        "kill": _kill,
        "killpg": lambda t, group, number: _kill(t, -group, number),
        "pidfd_open": _refuse_pidfd,
    },
    faulthandler: {
        "register": lambda t, *args, **kwargs: None,
        "unregister": lambda t, number: False,
    },
}


def changes() -> list[Change]:
    return [
        Redirect(real, either(original(real), virtual))
        for module, calls in _CALLS.items()
        for name, virtual in calls.items()
        if (real := getattr(module, name, None)) is not None
    ]
