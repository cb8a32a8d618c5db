"""The lives of a native command. Each is a fork of a supervisor, with copies of its processes."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from worldline.hosts import children
from worldline.hosts.native import snapshot
from worldline.hosts.native.snapshot import Snapshot
from worldline.hosts.native.supervisor import Supervisor
from worldline.hosts.remote import cache_server
from worldline.hosts.remote.codec import Codec, pack, unpack
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.lives import Lives
from worldline.hosts.remote.messages import QUERY, Answer, Reply, Request, Setting
from worldline.model.sources import is_user_file

_CODEC = Codec()


class NativeLives(Lives):
    def __init__(self, supervisor: Supervisor) -> None:
        self._host = supervisor
        self._far_side = FarSide(supervisor.name, supervisor, self._ask)
        self._snapshot: Snapshot | None = None  # The last that it took.
        self._cores = os.sched_getaffinity(0)

    def hold(self, control: socket.socket) -> socket.socket | None:
        with control:
            for _, channel in children.requests(control):
                if self._snapshot is not None:
                    self._snapshot.put_files_back()
                if not os.fork():
                    return channel.dup()
        return None

    def begin(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        children.adopt_orphans()
        children.keep_to_one_core()
        if self._snapshot is not None:
            self._snapshot.thaw()

    def answer(self, message: bytes) -> Answer:
        if (data := unpack(message))[0] == QUERY:
            return Answer(pack([self._host.query(*data[1:])]), True, False)
        return self._answer_with(self._far_side.reply_to(Request.decode(data, _CODEC)))

    def _ask(self, reply: Reply) -> int:
        self.send(self._answer_with(reply))
        return int(unpack(children.receive(self.channel)[0]))

    def _answer_with(self, reply: Reply) -> Answer:
        reply.files = [*filter(is_user_file, self._host.take_files())]
        tree = self._host.tree
        will_repeat = not (reply.problem or (tree and tree.disk.has_used_shared))
        is_at_rest = will_repeat and not reply.is_waiting and bool(tree and snapshot.can_take(tree))
        return Answer(pack(reply.encode(_CODEC)), will_repeat, is_at_rest)

    def take_snapshot(self) -> int | None:
        if self._host.tree is None:
            return None
        try:
            self._snapshot = Snapshot(self._host.tree, self._snapshot)
        except OSError:
            return None
        return self._snapshot.size_bytes

    def fork_holder(self) -> bool:
        assert self._snapshot is not None
        if os.fork():
            self._snapshot.let_go()
            return False
        self._snapshot.let_go_of_locks()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.sched_setaffinity(0, self._cores)
        return True

    def end(self) -> None:
        self._host.release()


def serve(new_supervisor: Callable[[Setting, Path], Supervisor]) -> None:
    def hold(setting: Setting, place: Path, control: socket.socket) -> None:
        NativeLives(new_supervisor(setting, place)).run(control)

    cache_server.run(hold)


def main() -> None:
    serve(Supervisor)
