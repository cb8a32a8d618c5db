"""Holds a process as it is, and gives each request to a copy of it.

A fork takes a page fault for each page that it writes, which costs more than most worlds do. So a
holder that is asked often keeps its copy, and rewinds it after each request if it can.
"""

from __future__ import annotations

import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from worldline.hosts import children
from worldline.hosts.children import Death
from worldline.hosts.copies import page_watch
from worldline.hosts.copies.rewinding import Mark
from worldline.hosts.copies.shared_log import SharedLog
from worldline.hosts.native.tracee import Gone
from worldline.machine import guard
from worldline.machine.native import raw_fork
from worldline.machine.watchdog import watchdog

FORKS_BEFORE_REWINDING = 8  # A marked copy costs a fork and memory, so a holder must be in use.


class Holder:
    def __init__(self, death_message: Callable[[Death], bytes]) -> None:
        """If a copy dies, `death_message` is sent to the channel of its request."""
        self._death_message, self._last_words = death_message, SharedLog()
        guard.report_to(self._last_words.descriptor)
        watchdog.listen()
        self._line: socket.socket  # Between the holder and its copy.
        self._copy: int | None = None
        self._mark: Mark | None = None
        self._forks_before_mark = self._forks_after_failure = FORKS_BEFORE_REWINDING

    def hold(
        self, control: socket.socket, refresh: Callable[[], bool] = bool
    ) -> socket.socket | None:
        """In a copy, returns the channel of its request. Here, None once `control` has closed.

        `refresh` is called before each request, and says whether it has changed this process.
        """
        with control:
            for _, channel in children.requests(control):
                if refresh():
                    self._end_copy()
                if self._copy is None and self._fork():
                    control.close()
                    channel.close()
                    return self._await_request()
                if (death := self._serve(channel)) is not None:
                    with suppress(OSError):
                        children.send(channel, self._death_message(death))
        self._end_copy()
        return None

    # In the holder

    def _fork(self) -> bool:
        """Returns True in the copy."""
        ours, theirs = socket.socketpair()
        self._forks_before_mark -= 1
        self._last_words.read_new()
        self._copy = children.fork(raw_fork) or None
        self._line, other = (ours, theirs) if self._copy else (theirs, ours)
        other.close()
        if self._copy is None:
            return True
        with suppress(EOFError):
            for watch in children.receive(self._line)[1]:
                self._mark_copy(self._copy, watch)
        return False

    def _mark_copy(self, copy: int, watch: int) -> None:
        try:
            self._mark = Mark(copy, watch)
        except (OSError, Gone):
            self._put_off_marks()

    def _put_off_marks(self) -> None:
        """What could not be rewound once seldom can be the next time."""
        self._forks_after_failure *= 2
        self._forks_before_mark = self._forks_after_failure

    def _serve(self, channel: socket.socket) -> Death | None:
        try:
            children.send(self._line, b"", [channel.fileno()])
            children.receive(self._line)
        except (EOFError, ConnectionError):
            status = self._end_copy(kills=False)
            return Death(status, self._last_words.read_new()) if status else None
        if self._mark is None:
            self._end_copy()
        elif not self._mark.rewind():
            self._end_copy()
            self._put_off_marks()
        return None

    def _end_copy(self, kills: bool = True) -> int:
        """Returns its exit status."""
        (copy, mark), self._copy, self._mark = (self._copy, self._mark), None, None
        if mark is not None:
            mark.close()
        if copy is None:
            return 0
        with self._line, suppress(ChildProcessError):
            ended, status = os.waitpid(copy, os.WNOHANG)  # It fails if a rewind has reaped it.
            while not ended or os.WIFSTOPPED(status):
                if kills:
                    os.kill(copy, signal.SIGKILL)
                ended, status = os.waitpid(copy, 0)
            return os.waitstatus_to_exitcode(status)
        return 0

    # In a copy

    def _await_request(self) -> socket.socket:
        """A copy that is rewound goes back to the `receive` here."""
        guard.die_with_parent()
        watch = page_watch.open_own() if self._forks_before_mark < 0 else None
        children.send(self._line, b"", [] if watch is None else [watch])
        if watch is not None:
            os.close(watch)
        return socket.socket(fileno=children.receive(self._line)[1][0])

    def finish(self) -> NoReturn:
        """End a copy's request."""
        signal.alarm(0)
        children.flush()
        with suppress(EOFError, ConnectionError):
            if not _has_children():
                children.send(self._line, b"")
                children.receive(self._line)
        os._exit(0)

    def fail(self) -> NoReturn:
        """End a copy with the exception that is being handled as the cause."""
        self._last_words.add(traceback.format_exc())
        os._exit(1)

    def take_over(self) -> None:
        """Get a fork of a copy ready to be a holder itself."""
        self._line.close()
        self._forks_before_mark = self._forks_after_failure = FORKS_BEFORE_REWINDING


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
