"""Does some work in a forked child, so that nothing it changes outlives it."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from worldline.hosts import children, pickling
from worldline.hosts.children import Death
from worldline.machine.native import raw_fork

ATTEMPTS = 3  # The machine may kill a process for reasons of its own.

Serve = Callable[[Callable[[Any], Any]], None]  # Takes the function that answers each request.


def in_child(work: Callable[[], Any], shared: Sequence[Any]) -> Any:
    """The result comes back pickled, except that objects in `shared` are the parent's own."""
    return _result(lambda: _answer(work, shared, os.fork), shared)


def _answer(work: Callable[[], Any], shared: Sequence[Any], fork: Callable[[], int]) -> bytes:
    reader, writer = os.pipe()
    answer = bytearray()

    def write() -> None:
        os.close(reader)
        try:
            outcome = (False, work())
        except Exception as error:
            outcome = (True, error)
        with open(writer, "wb") as pipe:
            pipe.write(pickling.dumps(outcome, shared))

    def read() -> None:
        os.close(writer)
        with open(reader, "rb") as pipe:
            answer.extend(pipe.read())

    death = children.supervise(write, fork, read)
    return bytes(answer) if answer and not death else pickling.dumps(death or Death(0, ""))


def _result(attempt: Callable[[], bytes], shared: Sequence[Any]) -> Any:
    for _ in range(ATTEMPTS):
        answer = pickling.loads(attempt(), shared)
        if not isinstance(answer, Death):
            raised, result = answer
            if raised:
                raise result
            return result
        if answer.status != -signal.SIGKILL:
            break
    raise answer.error("the process that ran a world")


class Checkpoint:
    """A child that has run the start of a world, and forks a copy of itself for each request."""

    def __init__(self, prepare: Callable[[Serve], None], shared: Sequence[Any]) -> None:
        """In the child, `prepare` runs the start, and then calls `serve` if that can be forked."""
        self._channel, theirs = socket.socketpair()

        def serve(answer: Callable[[Any], Any]) -> None:
            children.send(theirs, b".")
            while True:
                request = children.receive(theirs)[0]
                reply = _answer(lambda: answer(pickling.loads(request)), shared, raw_fork)  # noqa: B023
                children.send(theirs, reply)

        def run() -> None:
            self._channel.close()
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            prepare(serve)

        with theirs:
            child = children.start(run)
        self.close = children.when_dropped(self, partial(_stop, child, self._channel))
        try:
            self.is_ready = bool(children.receive(self._channel)[0])
        except EOFError:
            self.is_ready = False

    def ask(self, request: Any, shared: Sequence[Any]) -> Any:
        """Raises EOFError if the checkpoint has gone."""

        def attempt() -> bytes:
            children.send(self._channel, pickling.dumps(request))
            return children.receive(self._channel)[0]

        try:
            return _result(attempt, shared)
        except (KeyboardInterrupt, EOFError, ConnectionError):
            self.is_ready = False
            self.close()
            raise


def _stop(child: int, channel: socket.socket) -> None:
    channel.close()
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
