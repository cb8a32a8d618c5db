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
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from worldline.api.context import Port
from worldline.api.world import ProcessSpec
from worldline.hosts import children
from worldline.hosts.python.process import ProcessHost
from worldline.hosts.remote.codec import pack, unpack
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.messages import Reply, Request
from worldline.hosts.servers import bridge, programs
from worldline.hosts.servers.host import CODEC, QUERY, kind_of
from worldline.hosts.servers.instance import Instance
from worldline.model import scratch
from worldline.model.errors import InputError
from worldline.model.inputs import Crash


def _reset(server: Instance) -> Instance:
    server.stop()
    server.restore()
    server.start(0)
    return server


class Broker:
    """Alternates two instances, so that one is reset while a world uses the other."""

    def __init__(self, servers: list[Instance], name: str, roles: list[str]) -> None:
        self._name, self._roles = name, roles
        self._life: FarSide | None = None
        self._server = servers[0]
        self.helper = ThreadPoolExecutor(1)
        self._ready = deque(self.helper.submit(_reset, server) for server in servers)

    def wait_until_ready(self) -> None:
        self._ready[0].result()

    def _end_life(self) -> None:
        if self._life is not None:
            self._life.host.release()
        self._life = None

    def answer(self, message: list[Any]) -> bytes:
        if message[0] != QUERY:
            return pack(self._reply_to(Request.decode(message, CODEC)).encode(CODEC))
        _, tick, arguments = message
        if not self._server.is_running:
            self._server.start(tick)
        self._server.tick = max(tick, self._server.tick)
        return pickle.dumps(self._query(pickle.loads(arguments)))

    def _reply_to(self, request: Request) -> Reply:
        if isinstance(request.given, Crash):
            self._server.stop()
            self._end_life()
            return Reply([])
        if self._life is None:
            spec = ProcessSpec(bridge.serve, (self._server,), daemon=True)
            self._life = FarSide(self._name, ProcessHost(spec, Port(self._name), self._roles))
        return self._life.reply_to(request)

    def _query(self, arguments: tuple[Any, ...]) -> Any:
        """The answer, or the error that the invariant is to see."""
        try:
            answer = self._server.query(*arguments)
        except (InputError, TypeError) as error:
            answer = ValueError(str(error))
        try:
            self._server.confinement.check(f"in a query, {self._name}")
        except InputError as refusal:
            return refusal
        return answer

    def serve(self, control: socket.socket) -> None:
        """Serve the newest world. An earlier one gets the server back by replaying its inputs."""
        while True:
            channel = socket.socket(fileno=children.receive(control)[1][0])
            self._server = self._ready.popleft().result()
            with channel, suppress(EOFError, ConnectionError):
                while channel in select.select([channel, control], [], [])[0]:
                    message = unpack(children.receive(channel)[0])
                    children.send(channel, self.answer(message))
            self._end_life()
            self._ready.append(self.helper.submit(_reset, self._server))


def _folder(cleanup: ExitStack, within: str | Path) -> Path:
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


def _leave_when_closed(control: socket.socket) -> None:
    """Interrupt the main thread, which may be in a long setup or statement when Worldline ends."""
    poller = select.poll()
    poller.register(control, select.POLLRDHUP)
    poller.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _run(control: socket.socket, cleanup: ExitStack) -> None:
    name, kind, setup, roles = pickle.loads(children.receive(control)[0])
    # Memory is quickest for the data, but may be mounted so that no library loads from it.
    shim = programs.build_shim(_folder(cleanup, "/tmp"))
    programs.hand_over(scratch.root())
    first, second = (kind_of(kind)(_folder(cleanup, scratch.root()), shim) for _ in range(2))
    cleanup.callback(first.stop)
    cleanup.callback(second.stop)
    files = first.prepare(partial(_ask_for_setup, control, shim) if setup is True else setup)
    second.prepare_like(first)
    broker = Broker([first, second], name, roles)
    cleanup.callback(broker.helper.shutdown, cancel_futures=True)
    broker.wait_until_ready()
    children.send(control, pickle.dumps(files))
    broker.serve(control)


def main() -> None:
    control = children.control()
    signal.signal(signal.SIGTERM, _leave)
    threading.Thread(target=_leave_when_closed, args=(control,), daemon=True).start()
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        try:
            _run(control, cleanup)
        except InputError as error:
            children.send(control, pickle.dumps(error))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
