"""The lives of a Python command. A snapshot is a fork of the interpreter that runs it.

The first holder never imports anything of the program, so a life that it forks starts as the real
program does. Every other holder imports the libraries that any life has had to.
"""

from __future__ import annotations

import fcntl
import gc
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from worldline.hosts import children
from worldline.hosts.copies.holder import Holder
from worldline.hosts.copies.shared_log import SharedLog
from worldline.hosts.python.command_program import CommandProgram
from worldline.hosts.remote import cache_server
from worldline.hosts.remote.codec import ProgramCodec, pack, unpack
from worldline.hosts.remote.lives import Lives
from worldline.hosts.remote.messages import DIED, Answer, Request, Setting
from worldline.machine import (
    ambient,
    c_randomness,
    confinement,
    file_calls,
    file_events,
    guard,
    tls_randomness,
)
from worldline.machine.native import raw_fork
from worldline.machine.patches import Machine
from worldline.model import scratch
from worldline.model.assumptions import SHARED_FILES
from worldline.model.effects import Note
from worldline.model.inputs import Start

_CODEC = ProgramCodec()


class PythonLives(Lives):
    def __init__(self, setting: Setting, place: Path) -> None:
        self._program = CommandProgram(setting, place)
        self._libraries, self.holder = SharedLog(), Holder(_death_message)
        self._is_copy = self._has_had_input = False
        self._is_at_start = False  # Whether its one input so far is the first life's `Start`.
        self._allowed: list[int] = []  # The inodes of the folders that it may write.
        self._offsets: dict[int, int] = {}
        self._importing: list[str] = []  # The modules in whose import a thread waits.
        self._waiting_packages: set[str] = set()  # All that have had such a module.
        self._folders, self._temporary = setting.folders, setting.folders[0]
        # Whether it may read what another role writes. Its messages then do not decide its replies.
        self._shares_files = len(setting.folders) > 1 or self._temporary in repr(setting.command)

    def hold(self, control: socket.socket) -> socket.socket | None:
        return self.holder.hold(control, self._load_ahead)

    def _load_ahead(self) -> bool:
        modules = len(sys.modules)
        if self._is_copy and not self._importing:  # A waiting thread holds the module's lock.
            children.load_ahead(self._libraries.read_new().split())
        return len(sys.modules) != modules

    def begin(self) -> None:
        if self._has_had_input and self._allowed != _inodes_of(self._folders):
            raise OSError("a folder has been made again")  # The cache then drops this snapshot.
        self._program.host.resume()
        for descriptor, offset in self._offsets.items():
            os.lseek(descriptor, offset, os.SEEK_SET)

    def _confine(self) -> None:
        """Linux allows a folder by its inode, so this must wait until the world has made them."""
        root = os.fspath(scratch.root())
        file_events.listen()
        guard.confine_network()
        guard.confine_files([root, *self._folders], root)
        if file_calls.are_trapped():
            c_randomness.trap()
        self._allowed = _inodes_of(self._folders)

    def answer(self, message: bytes) -> Answer:
        if not self._has_had_input:
            self._confine()
        started = time.process_time()
        request, modules = Request.decode(unpack(message), _CODEC), len(sys.modules)
        signal.alarm(guard.MAX_SECONDS)
        reply = self._program.reply_to(request)
        signal.alarm(0)
        self._offer_libraries(modules)
        self._is_at_start = isinstance(request.given, Start) and not self._has_had_input
        self._has_had_input = True
        self._shares_files |= os.fsencode(self._temporary) in message
        with suppress(FileNotFoundError):  # A launcher may outlive the runner that started it.
            self._shares_files |= bool(os.listdir(self._temporary))
        will_repeat = not (reply.problem or Note(SHARED_FILES) in reply.effects)
        will_repeat = will_repeat and tls_randomness.can_repeat(reply.effects)
        if self._shares_files:  # Its start is still reused, if a snapshot saves running it later.
            will_repeat = will_repeat and self._is_at_start and self._program.host.suspend()
        said, seconds = pack(reply.encode(_CODEC)), time.process_time() - started
        return Answer(said, will_repeat, will_repeat, self._is_at_start, seconds)

    def _offer_libraries(self, modules: int) -> None:
        """A package that waits as it is imported, say for its database, must do so in a world."""
        named = [*self._importing, *(name for name, _ in children.modules_since(modules))]
        self._importing = [*filter(_is_being_imported, named)]
        self._waiting_packages.update(name.partition(".")[0] for name in self._importing)
        libraries = children.libraries_since(modules)
        if ready := [x for x in libraries if x.partition(".")[0] not in self._waiting_packages]:
            self._libraries.add(" ".join([*ready, ""]))

    def take_snapshot(self) -> int | None:
        if (_has_real_threads() and not self._is_at_start) or not self._program.host.suspend():
            return None
        self._offsets = _read_offsets()
        return children.peak_bytes()

    def fork_holder(self) -> bool:
        if children.fork(raw_fork):
            return False
        self._is_copy = True
        self.holder.take_over()
        return True

    def end(self) -> None:
        self._program.host.process.file_locks.release()
        self.channel.close()
        self.holder.finish()


def _death_message(death: children.Death) -> bytes:
    return pack(Answer(pack([DIED, *death]), False, False))


def _is_being_imported(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    return bool(getattr(spec, "_initializing", False))


def _inodes_of(folders: Sequence[str]) -> list[int]:
    return [os.stat(folder).st_ino for folder in folders if os.path.isdir(folder)]


def _read_offsets() -> dict[int, int]:
    """Where each file that is open for reading has got to. A process shares that with its forks."""
    offsets = {}
    for descriptor in confinement.descriptors():
        with suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def _has_real_threads() -> bool:
    """Whether code in C has started a thread, which a fork would not copy."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) > 1


def _hold(setting: Setting, place: Path, control: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ambient.state.running = True
    with Machine(has_libraries=True).entered():
        lives = PythonLives(setting, place)
        gc.disable()  # A finalizer that ran at an odd moment could close a connection.
        try:
            lives.run(control)
        except Exception:
            lives.holder.fail()
        os._exit(0)  # To undo the patches would only take time.


def main() -> None:
    cache_server.run(_hold)
