"""The world in which a setup runs: a server and its client, with no faults and no trace.

Its date stands still, just before tick 0, since migrations record it. Its other clocks run.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from worldline.api.context import Port
from worldline.hosts import children
from worldline.hosts.native import calls, launch, serving
from worldline.hosts.native.disk import OpenDisk, is_system_file
from worldline.hosts.native.machine import Machine
from worldline.hosts.native.supervisor import OWN_ENVIRONMENT
from worldline.hosts.native.tasks import Process, Tree
from worldline.kernel.host import Finding, Runaway
from worldline.machine.clock import EPOCH_SECONDS, TICK_NS
from worldline.machine.files import remove_tree
from worldline.model import scratch
from worldline.model.effects import Effect, Send
from worldline.model.errors import InputError, Mistake
from worldline.model.file_trees import FIRST_BOOT
from worldline.model.inputs import Start
from worldline.model.segments import Packet

SERVER, CLIENT = "server", "setup"
_MAX_IDLE_TICKS = 3_600_000  # With no message.

# It is given the path of each file that a program opens, and may give other content for it.
Reader = Callable[[str], bytes | None]


class _Machine(Machine):
    def wall_clock(self) -> int:
        return EPOCH_SECONDS * 10**9 - TICK_NS

    def lend(self, clock: int, now_ns: int) -> None:
        """A clock that is lent would run."""


class _Disk(OpenDisk):
    reader: Reader | None = None

    def to_read(self, real: str, flags: int) -> str:
        """The C library opens most of its own files so that an exec closes them."""
        is_own = flags & os.O_CLOEXEC or is_system_file(real)
        if self.reader is None or is_own or (data := self.reader(real)) is None:
            return real
        (other := Path(self.root, f"read-{time.monotonic_ns()}")).write_bytes(data)
        return os.fspath(other)


class Started(NamedTuple):
    process: Process
    printed: list[str]

    @property
    def output(self) -> str:
        return "".join(self.printed)


class SetupWorld:
    def __init__(self, server: str) -> None:
        """`server` is the name of the server's role, by which a script can dial it."""
        self._hosts = {SERVER: server, CLIENT: f"setup-of-{server}"}
        self._trees: dict[str, Tree] = {}
        self._packets: deque[tuple[str, str, Packet]] = deque()  # With the two hosts' names.
        self._tick = self._last_message_tick = 0
        self._machines = {host: self._new_machine(host) for host in self._hosts.values()}
        self.server_ip = self._machines[server].stack.resolver.ip(server)

    def _new_machine(self, host: str) -> Machine:
        (port := Port(host)).take(Start(0, False, 0, 0, frozenset()), partial(self._emit, host))
        return _Machine(port, [*self._hosts.values()])

    def _emit(self, host: str, effect: Effect) -> int:
        if isinstance(effect, Send) and isinstance(effect.body, Packet):
            self._packets.append((host, effect.to, effect.body))
        return 0

    def _new_tree(
        self,
        role: str,
        writable: Sequence[str],
        named: Sequence[str] = (),
        reader: Reader | None = None,
    ) -> Tree:
        """Whatever the role was running ends."""
        self.stop(role)
        machine = self._machines[self._hosts[role]]
        disk = _Disk(machine, FIRST_BOOT, scratch.new_folder(), writable, named)
        disk.reader = reader
        self._trees[role] = Tree(machine, disk, 100, serving.serve)
        return self._trees[role]

    def start(
        self,
        role: str,
        words: Sequence[str | Path],
        env: Mapping[str, str] = {},
        cwd: str | os.PathLike[str] = "/",
        writable: Sequence[str] = (),
        reader: Reader | None = None,
    ) -> Started:
        line, printed = [os.fspath(word) for word in words], list[str]()
        tree = self._new_tree(role, writable, line, reader)
        whole = {"PATH": os.defpath, **OWN_ENVIRONMENT, **env}
        places = [tree.disk.root, *writable]
        tracee = launch.start(line, whole, os.fspath(cwd), places, calls.UNTRAPPED)
        launch.prepare(tracee, tree.machine.random, tree.disk.clock_page)
        return Started(tree.start(tracee, line[0], printed.append), printed)

    def call(self, function: Callable[[], object]) -> Started:
        """Start a function as the client. It may write anywhere."""
        tree, printed = self._new_tree(CLIENT, [""]), list[str]()
        tracee = launch.start_function(function, calls.UNTRAPPED)
        return Started(tree.start(tracee, "its function", printed.append), printed)

    def finish(self, started: Started) -> int:
        """Run until a process has ended. Gives its exit code."""
        self.run_until(lambda: started.process.status is not None)
        return os.waitstatus_to_exitcode(started.process.status or 0)

    def run_until(self, is_done: Callable[[], object]) -> None:
        machines = self._machines.values()
        while True:
            if self._packets:
                sender, to, body = self._packets.popleft()
                self._machines[to].stack.receive(sender, body)
                self._last_message_tick = self._tick
            elif ready := next((machine.ready for machine in machines if machine.ready), None):
                ready.popleft().take_turn()
            elif is_done():
                return
            else:
                self._pass_time()

    def _pass_time(self) -> None:
        ticks = [machine.next_timer() for machine in self._machines.values()]
        tick = min((tick for tick in ticks if tick is not None), default=None)
        if tick is None or tick > self._last_message_tick + _MAX_IDLE_TICKS:
            raise InputError(
                "its setup waits for ever. The date stands still there, so take out any pg_sleep "
                "or loop that waits for it."
            )
        self._tick = max(tick, self._tick)
        for machine in self._machines.values():
            machine.set_tick(self._tick)
            machine.expire(self._tick)

    def stop(self, role: str) -> None:
        if (tree := self._trees.pop(role, None)) is not None:
            tree.kill_all()
            remove_tree(tree.disk.root)


@contextmanager
def setup_world(server: str = SERVER) -> Iterator[SetupWorld]:
    """Only for a process of its own."""
    children.adopt_orphans()
    children.keep_to_one_core()
    world = SetupWorld(server)
    try:
        with serving.watching("the setup"):
            yield world
    except (Mistake, Finding, Runaway) as error:
        raise InputError(f"in its setup, {error.args[-1]}") from None
    finally:
        for role in (CLIENT, SERVER):
            world.stop(role)
