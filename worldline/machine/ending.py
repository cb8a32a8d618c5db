"""How one life of a process ends, and which of its errors are findings."""

from __future__ import annotations

from typing import Any

from greenlet import getcurrent

from worldline.kernel.host import Finding, as_raised
from worldline.machine import findings
from worldline.machine.ambient import state
from worldline.machine.threads import Thread
from worldline.model.effects import Exit, Tolerate
from worldline.model.errors import is_finding
from worldline.model.findings import EXITED, ROLE_RAISED

CLEANLY = "exited with status 0"


class Ending:
    def __init__(self, process: Any) -> None:
        """`process` is the `Process`, whose module imports this one."""
        self._process, self._scheduler = process, process.scheduler
        self.has_ended = False
        self.is_terminated = False  # Whether it has been sent SIGTERM.
        self._untold: str | None = None  # How it ended, until the kernel is told.
        self._tolerated: list[BaseException] = []

    def tolerates(self, error: BaseException, name: str | None = None) -> bool:
        """Whether the world runs on after this error. If so, the kernel is told of it once."""
        process = self._process
        if not (process.port.start.tolerated and is_finding(error)):
            return False
        raised = as_raised(process.name, findings.as_finding(process.name, error, name))
        if raised.invariant not in process.port.start.tolerated:
            return False
        if not any(error is each for each in self._tolerated):
            self._tolerated.append(error)
            process.tell(Tolerate(raised.invariant, raised.reason))
        return True

    def excuse(self, error: BaseException) -> str | None:
        """Say how an error ends the process. If it is a finding, report it and give None."""
        process = self._process
        if isinstance(error, SystemExit) and not error.code:
            return CLEANLY
        if is_finding(error):
            name, reason, lines = as_raised(process.name, findings.as_finding(process.name, error))
            may_exit = self.is_terminated or process.port.start.is_service
            if (may_exit and name in (EXITED, ROLE_RAISED)) or self.tolerates(error):
                for line in (*lines, reason):
                    process.console.add_line(line)
                return reason.removeprefix(f"{process.name} ")
        self._scheduler.errors.append(error)
        return None

    def end(self, how: str, last: Thread | None = None) -> None:
        """End every thread but `last`, and close its sockets."""
        process = self._process
        self.has_ended = process.is_exiting = True
        process.close_descriptors()
        for thread in self._scheduler.threads:
            if thread is not last:
                thread.done, thread.deadline = True, None
        self._untold = how

    def die(self, how: str) -> None:
        """End at once, so that no more of its code runs. In one of its threads, never return."""
        if how == CLEANLY or self.excuse(Finding(EXITED, f"{self._process.name} {how}")):
            self.end(how)
        if (thread := state.thread) is not None:
            thread.done, thread.greenlet = True, getcurrent()
            self._scheduler.hub.switch()

    def tell_kernel(self) -> None:
        how, self._untold = self._untold, None
        if how is not None:
            self._process.tell(Exit(how))
