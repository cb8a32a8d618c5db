"""The process from which each life of a native command gets a supervisor of its own."""

from __future__ import annotations

import ctypes
import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

from worldline.api.commands import Command
from worldline.hosts import children
from worldline.hosts.native.supervisor import Setting, Supervisor
from worldline.hosts.remote.codec import Codec, pack, unpack
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.messages import DIED, Reply, Request
from worldline.machine.files import remove_tree
from worldline.model import scratch
from worldline.model.sources import is_user_file

_CODEC = Codec()
_ADOPT_ORPHANS = 36
_libc = ctypes.CDLL(None)


def _live(setting: Setting, folder: str, channel: socket.socket) -> None:
    # A stop costs half as much if the supervisor and its threads share a core.
    with suppress(OSError):
        os.sched_setaffinity(0, [_libc.sched_getcpu()])
    _libc.prctl(_ADOPT_ORPHANS, ctypes.c_ulong(1))
    host = Supervisor(setting, scratch.root() / folder)

    def send(reply: Reply) -> None:
        reply.files = [*filter(is_user_file, host.take_files())]
        children.send(channel, pack(reply.encode(_CODEC)))

    def ask(reply: Reply) -> int:
        send(reply)
        return int(unpack(children.receive(channel)[0]))

    far_side = FarSide(setting.name, host, ask)
    try:
        while True:
            send(far_side.reply_to(Request.decode(unpack(children.receive(channel)[0]), _CODEC)))
    finally:
        host.release()


def _supervise(
    setting: Setting, folder: str, control: socket.socket, channel: socket.socket
) -> None:
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    death = children.supervise(partial(_live, setting, folder, channel))
    remove_tree(scratch.root() / folder)
    if death is not None:
        children.send(channel, pack([DIED, *death]))


def main() -> None:
    name, command, roles, folders, parents_root = json.loads(sys.argv[1])
    setting = Setting(name, Command(*command), roles, folders)
    scratch.nest_in(parents_root)
    scratch.root()
    control = children.control()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    try:
        for folder, channel in children.requests(control):
            children.start(partial(_supervise, setting, folder.decode(), control, channel))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # Its own group. Each program dies with its tracer.
