"""The host of a plain role: an object whose handlers are called."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from greenlet import getcurrent, greenlet

from worldline.api.context import Context, Port
from worldline.kernel.host import Host
from worldline.machine import stoppable
from worldline.machine.native import keep_forever
from worldline.model.effects import HALT, Effect, Emit
from worldline.model.inputs import Crash, Input, Receive, Resume, Start, Timeout
from worldline.model.values import Value

Rebirth = Callable[[str], Value]  # Gives the object of a role as it was declared.


class Handlers(Host):
    __slots__ = ("_crashed", "_emit", "_running", "ctx", "port", "rebirth", "role", "stopped")

    def __init__(self, role: Value, port: Port, rebirth: Rebirth | None = None) -> None:
        self.role, self.port, self.rebirth = role, port, rebirth
        self.ctx = Context(port)
        self.stopped: greenlet | None = None  # A handler that a fault has stopped in the middle.
        self._crashed: tuple[greenlet, ...] = ()  # Those that will never go on.
        self._running: greenlet | None = None
        self._emit: Emit

    def handle(self, given: Input, emit: Emit) -> None:
        if self.port.around is None:
            self._handle(given, emit)
        else:
            self.port.around(self._handle, given, emit)

    def handle_whole(self, given: Input, emit: Emit) -> None:
        """This is the hot path. A handler that nothing can stop needs no greenlet."""
        port = self.port
        if port.copies_bodies or port.around is not None:
            self.handle(given, emit)
        elif type(given) is Receive:
            port.given, port.emit = given, emit
            port.received.append(given)
            if (handler := getattr(self.role, "on_message", None)) is not None:
                handler(self.ctx, given.body)
        elif type(given) is Timeout or type(given) is Start:
            self._call(port.take(given, emit))
        else:
            self.handle(given, emit)

    def _handle(self, given: Input, emit: Emit) -> None:
        port = self.port
        given = port.take(given, emit)
        if type(given) is Crash:
            self._crash()
        elif not port.may_halt:
            self._call(given)
        else:
            self._emit, port.emit = emit, self._emit_and_obey
            stopped, self.stopped = self.stopped, None
            if type(given) is Resume:
                self._running = stopped
                self.stopped = stopped and stoppable.resume(stopped)
            else:
                self.stopped = stoppable.start(partial(self._call_stoppably, given))
            self._running = None

    def _call_stoppably(self, given: Input) -> None:
        self._running = getcurrent()
        self._call(given)

    def _call(self, given: Input) -> None:
        if type(given) is Receive:
            if (handler := getattr(self.role, "on_message", None)) is not None:
                handler(self.ctx, given.body)
        elif type(given) is Timeout:
            if (handler := getattr(self.role, "on_timer", None)) is not None:
                handler(self.ctx, given.name)
        elif type(given) is Start:
            is_handled = given.is_restart and hasattr(self.role, "on_restart")
            name = "on_restart" if is_handled else "on_start"
            if (handler := getattr(self.role, name, None)) is not None:
                handler(self.ctx)

    def _emit_and_obey(self, effect: Effect) -> int:
        if self._running is None:  # The handler is being unwound, or an invariant uses its ctx.
            return 0
        if (answer := self._emit(effect)) != HALT:
            return answer
        stoppable.stop()
        return 0

    def _crash(self) -> None:
        assert self.rebirth is not None
        if self.stopped is not None:
            self._crashed += (self.stopped,)
            self.stopped = None
        self.role = self.rebirth(self.port.name)

    def visible(self) -> Value:
        return self.role

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        self._running = None
        for call in filter(None, (*self._crashed, self.stopped)):
            # If it were freed, Python would run its `finally` blocks.
            (stoppable.unwind if unwinds and unwinds_crashed else keep_forever)(call)
        self.stopped, self._crashed = None, ()
