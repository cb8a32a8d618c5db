"""The processes in which a command runs: one for a life, and one that holds each snapshot.

A holder forks a life for each request. A life that is asked for a snapshot forks a holder.
`holders.py` is the other side of both.
"""

from __future__ import annotations

import os
import socket
from abc import ABC, abstractmethod
from contextlib import suppress

from worldline.hosts import children
from worldline.hosts.remote.codec import pack
from worldline.hosts.remote.messages import KEEP, Answer


class Lives(ABC):
    """The state that each fork takes over."""

    channel: socket.socket  # Set in a life.

    def run(self, control: socket.socket | None) -> None:
        """Hold a command that has not started. It returns in every process that it forks."""
        while control is not None and (channel := self.hold(control)) is not None:
            self.channel = channel
            control = self._live()

    def _live(self) -> socket.socket | None:
        """Returns its control in each new holder, and None once the life is over."""
        self.begin()
        with self.channel:
            with suppress(EOFError, ConnectionError):
                children.send(self.channel, pack(os.getpid()))
                while True:
                    message, descriptors = children.receive(self.channel)
                    if message != KEEP:
                        self.send(self.answer(message))
                    elif self._keep(control := socket.socket(fileno=descriptors[0])):
                        return control
            self.end()
        return None

    def _keep(self, control: socket.socket) -> bool:
        """Returns True in the new holder. The life says the snapshot's size, or None."""
        size_bytes = self.take_snapshot()
        if size_bytes is not None and self.fork_holder():
            return True
        control.close()
        children.send(self.channel, pack(size_bytes))
        return False

    def send(self, answer: Answer) -> None:
        children.send(self.channel, pack(answer))

    @abstractmethod
    def hold(self, control: socket.socket) -> socket.socket | None:
        """Returns its channel in each new life, and None once the holder is no longer wanted."""

    @abstractmethod
    def begin(self) -> None:
        """Get a new life ready for its first message."""

    @abstractmethod
    def answer(self, message: bytes) -> Answer: ...

    @abstractmethod
    def take_snapshot(self) -> int | None:
        """Save what a fork would not copy. Returns the snapshot's bytes, or None if it cannot."""

    @abstractmethod
    def fork_holder(self) -> bool:
        """Returns True in the child."""

    @abstractmethod
    def end(self) -> None:
        """Let go of all that the next life needs."""
