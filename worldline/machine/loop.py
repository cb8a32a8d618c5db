"""An event loop with no selector. The kernel wakes it, and it runs until it is idle.

Callbacks run first in, first out, and timers in order of deadline, as on the real loop.
Every other order is an intervention.
"""

from __future__ import annotations

import asyncio
import contextvars
import heapq
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from worldline.kernel.host import Runaway
from worldline.machine import ambient
from worldline.model.errors import InputError, misuse

MAX_CALLBACKS_IN_TICK = 1_000_000
# Real loops take time to spin. Without this, `while not done: await sleep(0)` would stop the clock.
PASSES_IN_TICK = 1_000

Timer = tuple[int, float, int, int, asyncio.TimerHandle]  # tick, deadline, serial, tick set, handle


def unsupported(
    what: str, instead: str = "Replace it with a stand-in inside the scenario"
) -> InputError:
    error = misuse(f"{what} is not supported inside a world. {instead}.")
    # A library may catch it and carry on. The process still reports it.
    getattr(ambient.state.source, "failures", []).append(error)
    return error


class Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. Hashing by serial makes their order the same in every run."""

    serial: int

    def __hash__(self) -> int:
        return self.serial


class Future(asyncio.Future[Any]):
    """It hashes by when it was first hashed, for the same reason."""

    serial = 0

    def __hash__(self) -> int:
        if not self.serial:
            self.serial = self.get_loop().next_serial()  # type: ignore[attr-defined]
        return self.serial


class TickLoop(asyncio.BaseEventLoop):
    """One tick is one millisecond."""

    _ready: deque[Any]

    def __init__(self) -> None:
        super().__init__()
        self._debug = False
        self.tick = 0
        self.timers: list[Timer] = []
        self.tasks: list[Task] = []
        self.errors: list[BaseException] = []  # Raised by callbacks, with nobody to catch them.
        self.after_task_step: Callable[[Task], None] | None = None
        self.rested = False  # Whether it last stopped to let the clock move, with work left.
        self.in_executor = False
        # Async generators are finalized by the loop that started them.
        self.hooks = self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook  # type: ignore[attr-defined]
        self._serial = 0
        self._time = 0.0

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def set_tick(self, tick: int) -> None:
        if tick != self.tick:
            self.tick, self._time = tick, tick / 1000

    def time(self) -> float:
        return self._time

    def is_running(self) -> bool:
        return not self.is_closed()

    def set_debug(self, enabled: bool) -> None:
        pass

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        if when is None:
            raise TypeError("when cannot be None")
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when != math.inf:
            # Rounded up, so that a timer is never early; the slack absorbs float error.
            tick = max(self.tick, math.ceil(when * 1000 - 1e-6)) if when > self._time else self.tick
            if tick == self.tick and when > self._time + 1e-9:
                tick += 1
            heapq.heappush(
                self.timers, (tick, round(when, 9), self.next_serial(), self.tick, handle)
            )
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        pass

    def next_timer(self) -> int | None:
        timers = self.timers
        while timers and timers[0][4].cancelled():
            heapq.heappop(timers)
        return timers[0][0] if timers else None

    def due_timers(self) -> list[Timer]:
        due = []
        while (tick := self.next_timer()) is not None and tick <= self.tick:
            due.append(heapq.heappop(self.timers))
            # Code that sleeps until a deadline must find that it has passed.
            self._time = max(self._time, due[-1][4].when())
        return due

    def create_future(self) -> asyncio.Future[Any]:
        return Future(loop=self)

    def create_task(
        self, coro: Any, *, name: Any = None, context: Any = None, **options: Any
    ) -> Any:
        if self.get_task_factory() is not None:
            raise unsupported("a task factory", "Leave the default one")
        task = Task.__new__(Task)
        task.serial = self.next_serial()
        name = f"Task-{len(self.tasks) + 1}" if name is None else name
        task.__init__(coro, loop=self, name=name, context=context, **options)  # type: ignore[misc]
        self.tasks.append(task)
        return task

    def drain(self) -> None:
        ready, hook = self._ready, self.after_task_step
        callbacks = 0
        for _ in range(PASSES_IN_TICK):
            count = len(ready)
            if not count:
                self.rested = False
                return
            callbacks += count
            if callbacks > MAX_CALLBACKS_IN_TICK:
                raise Runaway(f"one loop ran more than {MAX_CALLBACKS_IN_TICK:,} callbacks")
            for _ in range(count):
                handle = ready.popleft()
                if not handle._cancelled:
                    callback = handle._callback
                    try:
                        handle._context.run(callback, *handle._args)
                    except (Exception, SystemExit) as error:
                        self.errors.append(error)
                    except asyncio.CancelledError:
                        pass
                    if (
                        hook is not None
                        and type(task := getattr(callback, "__self__", None)) is Task
                    ):
                        hook(task)
        self.rested = bool(ready)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Unretrieved exceptions are found at the end, and not whenever the collector runs."""
        handler = self.get_exception_handler()
        if "never retrieved" in context.get("message", "") or self.is_closed():
            return
        if handler is not None:
            handler(self, context)
        elif isinstance(error := context.get("exception"), Exception) and not isinstance(
            error, OSError
        ):
            self.errors.append(error)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:
        """The function runs whole, on this thread, once the loop has had another pass."""
        future = self.create_future()

        def work() -> None:
            if future.cancelled():
                return
            asyncio._set_running_loop(None)
            self.in_executor = True
            try:
                self.call_soon(settle, future, future.set_result, func(*args))
            except Exception as error:
                self.call_soon(settle, future, future.set_exception, error)
            finally:
                self.in_executor = False
                asyncio._set_running_loop(self)

        self.call_soon(work, context=contextvars.Context())
        return future

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        pass

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:
        """No signal ever comes."""

    def remove_signal_handler(self, sig: Any) -> bool:
        return False

    def run_forever(self) -> None:
        raise unsupported("running the loop yourself", "Await the coroutine instead")

    def dispose(self) -> None:
        self._closed = True
        self._ready.clear()
        self.timers.clear()

    def __del__(self, _warn: Any = None) -> None:
        pass


def settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        setter(value)


def _refuse(name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        raise unsupported(f"loop.{name}")

    return method


_REFUSED = """
add_reader add_writer remove_reader remove_writer connect_accepted_socket connect_read_pipe
connect_write_pipe create_unix_connection create_unix_server sendfile sock_accept sock_recv
sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall sock_sendfile sock_sendto
subprocess_exec subprocess_shell
"""
for _name in _REFUSED.split():
    setattr(TickLoop, _name, _refuse(_name))
