"""The process that owns one real server, and serves one world at a time from it.

It has a session of its own, so it outlives whatever ends Worldline, and then removes the server.
"""

from __future__ import annotations

import pickle
import select
import shutil
import signal
import socket
import sys
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.hosts import children, pickling
from worldline.hosts.answering import Answerer
from worldline.hosts.command import Request
from worldline.machine.files import SCRATCH
from worldline.model.errors import InputError
from worldline.services import bridge, programs
from worldline.services.host import CRASH, kind_of
from worldline.services.instance import Instance


def _reset(server: Instance) -> Instance:
    server.stop()
    server.restore()
    server.start(0)
    return server


class Broker:
    """It has two instances, so that one is made ready while a world uses the other."""

    def __init__(self, servers: list[Instance], name: str, roles: list[str]) -> None:
        self._name, self._roles = name, roles
        self._life: Answerer | None = None
        self._server = servers[0]
        self.helper = ThreadPoolExecutor(1)
        self._ready = deque(self.helper.submit(_reset, server) for server in servers)

    def wait_until_ready(self) -> None:
        self._ready[0].result()

    def _end_life(self) -> None:
        if self._life is not None:
            self._life.host.release()
        self._life = None

    def answer(self, message: Any) -> bytes:
        if type(message) is Request:
            spec = ProcessSpec(bridge.serve, (self._server,), daemon=True)
            self._life = self._life or Answerer(self._name, spec, self._roles)
            return pickling.dumps(self._life.answer(message))
        if message == CRASH:
            self._server.stop()
            self._end_life()
            return pickle.dumps(None)
        tick, arguments = message
        if not self._server.is_running:
            self._server.start(tick)
        self._server.tick = max(tick, self._server.tick)
        try:
            return pickle.dumps(self._server.query(*arguments))
        except (InputError, TypeError) as error:
            return pickle.dumps(ValueError(str(error)))

    def serve(self, control: socket.socket) -> None:
        """A new world takes the server from the last, which can have it back by replaying."""
        while True:
            channel = socket.socket(fileno=children.receive(control)[1][0])
            self._server = self._ready.popleft().result()
            with channel, suppress(EOFError, ConnectionError):
                while channel in select.select([channel, control], [], [])[0]:
                    message = pickling.loads(children.receive(channel)[0])
                    children.send(channel, self.answer(message))
            self._end_life()
            self._ready.append(self.helper.submit(_reset, self._server))


def _folder(cleanup: ExitStack, within: str | None) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="worldline-", dir=within))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    programs.hand_over(folder)
    return folder


def _ask_for_setup(control: socket.socket, shim: Path, url: str) -> None:
    children.send(control, pickle.dumps((url, shim)))
    children.receive(control)


def _leave(*_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit()


def _run(control: socket.socket, cleanup: ExitStack) -> None:
    name, kind, setup, roles = pickle.loads(children.receive(control)[0])
    # Memory is quickest for the data, but may be mounted so that no library loads from it.
    shim = programs.build_shim(_folder(cleanup, "/tmp"))
    first, second = (kind_of(kind)(_folder(cleanup, SCRATCH), shim) for _ in range(2))
    cleanup.callback(first.stop)
    cleanup.callback(second.stop)
    first.prepare(partial(_ask_for_setup, control, shim) if setup is True else setup)
    second.prepare_like(first)
    broker = Broker([first, second], name, roles)
    cleanup.callback(broker.helper.shutdown, cancel_futures=True)
    broker.wait_until_ready()
    children.send(control, pickle.dumps(None))
    broker.serve(control)


def main() -> None:
    control = children.control()
    signal.signal(signal.SIGTERM, _leave)
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        try:
            _run(control, cleanup)
        except InputError as error:
            children.send(control, pickle.dumps(error))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
