"""Does some work in a forked child, so that nothing it changes outlives it."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from worldline.hosts import children, pickling
from worldline.hosts.children import Death
from worldline.hosts.copies.holder import Holder

ATTEMPTS = 3  # The machine may kill a process for reasons of its own.

Serve = Callable[[Callable[[Any], Any]], None]  # Takes the function that answers each request.


def in_child(work: Callable[[], Any], shared: Sequence[Any]) -> Any:
    """The result comes back pickled, except that objects in `shared` are the parent's own."""
    return _result(partial(_answer, work, shared), shared)


def _outcome(work: Callable[[], Any], shared: Sequence[Any]) -> bytes:
    try:
        outcome = (False, work())
    except Exception as error:
        outcome = (True, error)
    return pickling.dumps(outcome, shared)


def _answer(work: Callable[[], Any], shared: Sequence[Any]) -> bytes:
    reader, writer = os.pipe()
    answer = bytearray()

    def write() -> None:
        os.close(reader)
        outcome = _outcome(work, shared)
        with open(writer, "wb") as pipe:
            pipe.write(outcome)

    def read() -> None:
        os.close(writer)
        with open(reader, "rb") as pipe:
            answer.extend(pipe.read())

    death = children.supervise(write, read)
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
    """A child that has run the start of a world, and gives each request to a copy of itself."""

    def __init__(self, prepare: Callable[[Serve], None], shared: Sequence[Any]) -> None:
        """In the child, `prepare` runs the start, and then calls `serve` if that can be forked."""
        self._channel, theirs = socket.socketpair()

        def serve(answer: Callable[[Any], Any]) -> None:
            holder = Holder(pickling.dumps)
            children.send(theirs, b".")
            if (channel := holder.hold(theirs)) is None:
                return
            try:
                with channel, suppress(EOFError, ConnectionError):
                    request = children.receive(channel)[0]
                    outcome = _outcome(lambda: answer(pickling.loads(request)), shared)
                    children.flush()
                    children.send(channel, outcome)
            except BaseException:
                holder.fail()
            holder.finish()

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
            with children.new_channel(self._channel, b"") as channel:
                children.send(channel, pickling.dumps(request))
                return children.receive(channel)[0]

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
