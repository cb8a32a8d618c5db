"""Starts a process's main function, and ends the process as Python would."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from functools import partial
from signal import SIGINT
from typing import Any

from worldline.kernel.host import Finding, Runaway
from worldline.machine import ambient, file_access, locks
from worldline.machine.ending import CLEANLY
from worldline.machine.loop import TickLoop
from worldline.machine.network import NetworkLoop
from worldline.machine.process import Ended, Process
from worldline.machine.threads import Thread
from worldline.model.errors import Abandon
from worldline.model.findings import EXITED


class Program:
    def __init__(self, process: Process) -> None:
        self._process, self._scheduler = process, process.scheduler
        self.ended = Ended(False, None)
        self._how: str | None = None  # How it is ending, if an error has left its main loop.

    def start(self) -> None:
        is_coroutine = inspect.iscoroutinefunction(self._process.spec.main)
        main = self._scheduler.start(self._run_main, "MainThread", own_locals=not is_coroutine)
        self._process.signals.main = main

    def _run_main(self) -> None:
        process, result = self._process, None
        how: str | None = CLEANLY
        try:
            result = process.spec.main(*process.spec.args)
        except BaseException as error:
            how = self._excuse(error)
        if asyncio.iscoroutine(result):
            self._run_coroutine(result)
        elif how is not None:
            self._exit(ambient.state.thread, how)
            self.ended = Ended(True, result)

    def _excuse(self, error: BaseException) -> str | None:
        """Say how an error in the main thread ends the process. None if it is a finding."""
        process = self._process
        if self._scheduler.unwinding:
            return None
        if isinstance(error, KeyboardInterrupt) and SIGINT in process.signals.caught:
            error = Finding(EXITED, f"{process.name} was ended by SIGINT")
        return process.ending.excuse(error)

    def _run_coroutine(self, coroutine: Any) -> None:
        """As in `asyncio.run`, what a callback or a signal handler raises cancels the main task."""
        loop = NetworkLoop(self._process)
        main = loop.create_task(coroutine, name="main")
        main.add_done_callback(partial(self._end_coroutine, loop))
        while True:
            try:
                loop.run_forever()
                raise RuntimeError("Event loop stopped before Future completed.")
            except BaseException as error:
                self._how = self._excuse(error)
            if self._how is None:
                return
            main.cancel()

    def _end_coroutine(self, loop: TickLoop, main: asyncio.Future[Any]) -> None:
        """Cancel the other tasks, as `asyncio.run` does, and then exit."""
        self._process.is_exiting = True
        error = None if main.cancelled() else main.exception()
        if error is not None:
            self._how = self._how or self._excuse(error)
        elif not main.cancelled():
            self.ended = Ended(True, main.result())
        how, left = self._how or CLEANLY, [task for task in loop.tasks if not task.done()]
        for task in left:
            task.cancel()

        async def close() -> None:
            if left:
                await asyncio.wait(left)
            loop.timers.clear()
            assert loop.thread is not None
            if self._must_wait_for(loop.thread):
                self._scheduler.start(lambda: self._exit(ambient.state.thread, how), "the exit")
            else:
                self._exit(loop.thread, how)

        loop.create_task(close(), name="exit")

    def _must_wait_for(self, last: Thread) -> list[Thread]:
        threads = (t for t in self._scheduler.threads if t is not last and t.ident is not None)
        return [t for t in threads if not (t.daemon or t.done or locks.is_idle_worker(t))]

    def _exit(self, last: Thread, how: str) -> None:
        """Wait for the threads that are not daemons, run the exit hooks, and close the sockets."""
        process, scheduler = self._process, self._scheduler

        def wake_if_alone() -> None:
            if not self._must_wait_for(last):
                last.wake()

        scheduler.main.end()
        scheduler.polls.append(wake_if_alone)
        try:
            while left := self._must_wait_for(last):
                last.park(None, left[0])
        except BaseException as error:  # A signal handler raised it, and Python waits no longer.
            if self._excuse(error) is None:
                return
        finally:
            scheduler.polls.remove(wake_if_alone)
        while process.exit_hooks:
            process.exit_hooks.pop()()
        file_access.flush_open_files(last)
        process.ending.end(how, last)

    def unwind(self) -> None:
        """Free its threads and tasks after the world. Their `finally` blocks have no effects."""
        self._process.stop()
        scheduler, loops = self._scheduler, self._process.loops
        threads = list(scheduler.threads)
        with self._process.surroundings:
            scheduler.unwind()
            if loops:
                scheduler.errors.clear()
                scheduler.start(lambda: _close_tasks(loops), "MainThread", own_locals=False)
                with contextlib.suppress(Runaway):
                    scheduler.run()
        locks.forget(threads)


def _close_tasks(loops: list[TickLoop]) -> None:
    for loop in loops:
        asyncio._set_running_loop(loop)
        for task in loop.tasks:
            task._log_destroy_pending = task._log_traceback = False
            if not task.done():
                with contextlib.suppress(Exception, Abandon, asyncio.CancelledError):
                    coroutine: Any = task.get_coro()
                    coroutine.close()
        loop.thread = None
        loop.close()
