"""The processes in which supervisors run: one for a life, and one that holds each snapshot.

A holder forks a life for each request. A life that is asked for a snapshot forks a holder.
`cache.py` is the other side of both.
"""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from worldline.hosts import children
from worldline.hosts.native import snapshot
from worldline.hosts.native.snapshot import Snapshot
from worldline.hosts.native.supervisor import Supervisor
from worldline.hosts.remote.codec import Codec, pack, unpack
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.messages import KEEP, QUERY, Reply, Request
from worldline.model.sources import is_user_file

_CODEC = Codec()


class Answer(NamedTuple):
    reply: bytes  # For the host.
    will_repeat: bool  # Whether the same messages would surely get it again.
    is_at_rest: bool  # Whether a snapshot can be taken now.


class _Fork(BaseException):
    """Raised in a new holder, to leave the life that it was forked from."""

    def __init__(self, control: socket.socket) -> None:
        self.control = control


class Lives:
    """The state that each fork takes over: a supervisor, and the snapshot that it last took."""

    def __init__(self, new_supervisor: Callable[[], Supervisor]) -> None:
        self._host = new_supervisor()
        self._far_side = FarSide(self._host.name, self._host, self._ask)
        self._snapshot: Snapshot | None = None
        self._cores = os.sched_getaffinity(0)
        self._channel: socket.socket

    def run(self, control: socket.socket) -> None:
        """Hold a supervisor that has not started. It returns in every process that it forks."""
        while self._hold(control):
            try:
                return self._live()
            except _Fork as fork:
                control = fork.control

    def _hold(self, control: socket.socket) -> bool:
        """Returns True in each new life, and False once the holder is no longer wanted."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.sched_setaffinity(0, self._cores)
        with control:
            for _, channel in children.requests(control):
                if self._snapshot is not None:
                    self._snapshot.put_files_back()
                if not os.fork():
                    self._channel = channel.dup()
                    return True
        return False

    def _live(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        children.adopt_orphans()
        children.keep_to_one_core()
        if self._snapshot is not None:
            self._snapshot.thaw()
        with suppress(EOFError, ConnectionError):
            children.send(self._channel, pack(os.getpid()))
            while True:
                self._serve(*children.receive(self._channel))
        self._host.release()
        self._channel.close()  # The next life need not wait for this process to end.

    def _serve(self, data: bytes, descriptors: list[int]) -> None:
        if data == KEEP:
            return self._keep(socket.socket(fileno=descriptors[0]))
        if (message := unpack(data))[0] == QUERY:
            return self._send(Answer(pack([self._host.query(*message[1:])]), True, False))
        return self._reply(self._far_side.reply_to(Request.decode(message, _CODEC)))

    def _ask(self, reply: Reply) -> int:
        self._reply(reply)
        return int(unpack(children.receive(self._channel)[0]))

    def _reply(self, reply: Reply) -> None:
        reply.files = [*filter(is_user_file, self._host.take_files())]
        tree = self._host.tree
        will_repeat = not (reply.problem or (tree and tree.disk.has_used_shared))
        is_at_rest = will_repeat and not reply.is_waiting and bool(tree and snapshot.can_take(tree))
        self._send(Answer(pack(reply.encode(_CODEC)), will_repeat, is_at_rest))

    def _send(self, answer: Answer) -> None:
        children.send(self._channel, pack(answer))

    def _keep(self, control: socket.socket) -> None:
        """Fork a holder, and give the size of its snapshot. That is None if it cannot be taken."""
        assert self._host.tree is not None
        try:
            self._snapshot = taken = Snapshot(self._host.tree, self._snapshot)
        except OSError:
            control.close()
            return children.send(self._channel, pack(None))
        if not os.fork():
            self._channel.close()
            taken.let_go_of_locks()
            raise _Fork(control)
        control.close()
        taken.let_go()
        return children.send(self._channel, pack(taken.size_bytes))
