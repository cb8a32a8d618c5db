"""A command's processes and threads: how they wait, take signals and end.

Each real thread is served by a greenlet, so a handler that waits is plain code. A signal stays with
the supervisor until a thread can take it, and only then becomes a real one.
"""

from __future__ import annotations

import errno
import os
import signal
import socket
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from greenlet import GreenletExit, getcurrent, greenlet

from worldline.hosts.native import signals
from worldline.hosts.native.descriptions import Description, Output, Table
from worldline.hosts.native.disk import Disk
from worldline.hosts.native.machine import Machine
from worldline.hosts.native.memory import Memory
from worldline.hosts.native.pipes import Pipe
from worldline.hosts.native.real_files import RealFile
from worldline.hosts.native.signals import Action, Signal, bit
from worldline.hosts.native.timers import IntervalTimer
from worldline.hosts.native.tracee import Tracee
from worldline.hosts.native.vdso import MAX_READS, READS
from worldline.kernel.host import Runaway
from worldline.kernel.tcp.endpoint import error
from worldline.machine.clock import READS_IN_TICK
from worldline.model.assumptions import SWITCH

Kind = TypeVar("Kind", bound=Description)

INIT = 1  # The id of the parent of a command's first process, and of each orphan.
MAX_THREADS = 2_000
# Calls that find nothing to do take time on a real machine. A tick holds this many in a row. Once a
# thread has plainly been spinning, it holds only a few, until the thread does something.
_IDLE_CALLS_IN_TICK, _IDLE_CALLS_OF_A_SPIN, _IDLE_CALLS_IN_TICK_OF_A_SPIN = 500, 10_000, 4


def _idle_period(calls: int) -> int:
    return _IDLE_CALLS_IN_TICK_OF_A_SPIN if calls > _IDLE_CALLS_OF_A_SPIN else _IDLE_CALLS_IN_TICK


class Interrupted(Exception):
    """A signal's handler must run before the call can go on."""

    def __init__(self, may_restart: bool) -> None:
        self.may_restart = may_restart


class Tree:
    """All the processes of one life of a command."""

    def __init__(
        self, machine: Machine, disk: Disk, first_id: int, serve: Callable[[Thread], None]
    ) -> None:
        self.machine, self.disk, self.serve = machine, disk, serve
        self.processes: dict[int, Process] = {}  # Until they are waited for.
        self.threads: dict[int, Thread] = {}
        self.futexes: dict[Hashable, list[Any]] = {}
        self.unix_sockets: dict[Hashable, Any] = {}
        self.named_pipes: dict[int, Pipe] = {}  # By inode.
        self.refused: dict[int, str] = {}  # By errno, the last thing that only a world lacks.
        self.segments: dict[int, Any] = {}  # Of System V's shared memory.
        self.file_locks = Description()  # It wakes whenever one may have been released.
        self.any_signal = Description()
        self.running: Thread
        self._next_id = first_id

    def new_id(self) -> int:
        if len(self.threads) >= MAX_THREADS:
            raise Runaway(f"{self.machine.name} had more than {MAX_THREADS:,} threads")
        if self.threads:
            self.machine.note(SWITCH)
        self._next_id += 1
        return self._next_id - 1

    def start(self, tracee: Tracee, program: str, write: Callable[[str], None]) -> Process:
        """Serve a process that has just been launched. What it prints goes to `write`."""
        process, output = Process(self, tracee.pid, None), Output(write)
        process.program = os.path.basename(program)
        for descriptor in (1, 2):
            process.table.install(descriptor, output)
        Thread(process, tracee)
        return process

    def refusal(self, number: int, what: str) -> OSError:
        self.refused[number] = what
        return error(number)

    def kill_all(self) -> None:
        while living := self.living():
            living[-1].end(signal.SIGKILL)

    def living(self) -> list[Process]:
        return [process for process in self.processes.values() if process.status is None]


class Process:
    def __init__(self, tree: Tree, real_pid: int, parent: Process | None) -> None:
        self.tree, self.real_pid, self.parent, self.pid = tree, real_pid, parent, tree.new_id()
        self.threads: list[Thread] = []
        self.table: Table = parent.table.forked() if parent else Table()
        self.actions: dict[int, Action] = dict(parent.actions) if parent else {}
        self.group: int = parent.group if parent else self.pid
        self.session: int = parent.session if parent else self.pid
        self.program: str = parent.program if parent else ""
        self.pending: list[Signal] = []  # Those that every thread has blocked.
        self.timers: dict[int, IntervalTimer] = {}
        self.news = Description()  # It wakes at a signal, an exec, or the end of a child.
        self.status: int | None = None  # As wait(2) gives it, once it has ended.
        self.is_stopped = self.has_executed = False
        self.signal_at_parents_death = 0
        tree.processes[self.pid] = self

    @property
    def parent_id(self) -> int:
        return self.parent.pid if self.parent else INIT

    def children(self) -> list[Process]:
        return [process for process in self.tree.processes.values() if process.parent is self]

    def action(self, number: int) -> Action:
        return self.actions.get(number, Action())

    def ignores(self, number: int) -> bool:
        handler = self.action(number).handler
        return handler == signals.IGNORE or (not handler and number in signals.HARMLESS)

    def send(self, sent: Signal, target: Thread | None = None) -> None:
        """Give a signal to `target`, or else to the first thread that has not blocked it."""
        if self.status is not None:
            return
        if sent.number == signal.SIGCONT and self.is_stopped:
            self.is_stopped = False
            for thread in self.threads:
                thread.wake()
        able = (t for t in ([target] if target else self.threads) if not t.blocks(sent.number))
        taker = next(able, None)
        if taker is not None and self.action(sent.number).handler in (
            signals.DEFAULT,
            signals.IGNORE,
        ):
            return self.act_by_default(sent.number)
        holder = taker or target or self
        if sent.number >= signal.SIGRTMIN or all(s.number != sent.number for s in holder.pending):
            holder.pending.append(sent)
        self.news.wake()
        self.tree.any_signal.wake()
        if taker is not None:
            taker.wake()

    def act_by_default(self, number: int) -> None:
        if self.ignores(number):
            return
        if number in signals.STOPPING:
            self.is_stopped = True
        else:
            self.end(number)

    def end(self, status: int) -> None:
        """Kill the real process, and tell its parent. In one of its own threads, never return."""
        self.status, threads = status, self.threads[::-1]
        os.kill(self.real_pid, signal.SIGKILL)
        for thread in threads:
            if thread.tracee.pid != self.real_pid:
                thread.tracee.reap()
        Tracee(self.real_pid, threads[0].memory).reap()  # Linux reports the leader last.
        is_own = any(thread.is_running for thread in threads)
        for thread in threads:
            thread.forget()
        self.table.remove_all()
        self.tree.file_locks.wake()
        self.news.wake()
        for timer in self.timers.values():
            timer.set(None)
        for child in self.children():
            child.orphan()
        self._tell_parent(status)
        if is_own:
            raise GreenletExit

    def forget_program(self, new: str) -> None:
        """After an exec. Only ignored signals and the alarm stay as they were."""
        self.program, self.has_executed = new, True
        self.actions = {
            n: each for n, each in self.actions.items() if each.handler == signals.IGNORE
        }
        for number in [number for number in self.timers if number >= 0]:
            self.timers.pop(number).set(None)
        self.news.wake()

    def orphan(self) -> None:
        self.parent = None
        if self.status is not None:
            self._tell_parent(self.status)
        elif self.signal_at_parents_death:
            self.send(Signal(self.signal_at_parents_death))

    def _tell_parent(self, status: int) -> None:
        if self.parent is None or self.parent.action(signal.SIGCHLD).handler == signals.IGNORE:
            del self.tree.processes[self.pid]
        if self.parent is None:
            with suppress(ChildProcessError):  # The supervisor adopts each real orphan.
                os.waitpid(self.real_pid, os.WNOHANG)
            return
        self.parent.news.wake()
        self.parent.send(self.child_signal(status))

    def child_signal(self, status: int) -> Signal:
        if os.WIFEXITED(status):
            return Signal(signal.SIGCHLD, signals.CHILD_EXITED, self.pid, os.WEXITSTATUS(status))
        return Signal(signal.SIGCHLD, signals.CHILD_KILLED, self.pid, status)


class Thread:
    def __init__(self, process: Process, tracee: Tracee) -> None:
        self.process, self.tracee, self.tree = process, tracee, process.tree
        self.machine, self.table = process.tree.machine, process.table
        self.tid = self.tree.new_id() if process.threads else process.pid
        self.pending: list[Signal] = []
        self.raised: Signal | None = None  # The one that is on its way to the real thread.
        self.mask_in_call: int | None = None  # As `ppoll` and the like set it.
        self.cleared_at_exit = 0  # An address.
        self.idle_calls = self.calls_since_blocking = 0
        self._is_ready = self._is_gone = False
        self._greenlet = greenlet(self._serve)
        process.threads.append(self)
        self.tree.threads[self.tid] = self
        self.wake()

    @property
    def memory(self) -> Memory:
        return self.tracee.memory

    @property
    def is_running(self) -> bool:
        return getcurrent() is self._greenlet

    # Taking turns

    def _serve(self) -> None:
        self.tree.serve(self)

    def take_turn(self) -> None:
        self._is_ready = False
        if not (self._is_gone or self.process.is_stopped):
            self.tree.running, self._greenlet.parent = self, getcurrent()
            self._greenlet.switch()

    def run(self, how: int, passed_signal: int = 0) -> int:
        """As `Tracee.run`. Reads of a clock that would not make it rest do not stop it."""
        clock, page, idle = self.machine.clock, self.tree.disk.clock_page.words, self.idle_calls
        period = _idle_period(idle + 1)
        page[READS] = clock.reads
        page[MAX_READS] = min(READS_IN_TICK, clock.reads + period - 1 - idle % period)
        reason = self.tracee.run(how, passed_signal)
        self.tracee.load()
        if reads := page[READS] - clock.reads:
            clock.count(reads)
            self.idle_calls += reads
        return reason

    def wake(self) -> None:
        if not self._is_ready:
            self._is_ready = True
            self.machine.ready.append(self)

    def park(self) -> None:
        assert self._greenlet.parent is not None
        self._greenlet.parent.switch()

    def give_way(self, goes_first: bool = False) -> None:
        """Let the other threads that are ready run. With `goes_first`, it is the next to run."""
        if self._is_ready:
            self.machine.ready.remove(self)
        self._is_ready = True
        (self.machine.ready.appendleft if goes_first else self.machine.ready.append)(self)
        self.park()

    def wait(
        self,
        is_over: Callable[[], object],
        sources: Iterable[Description] = (),
        deadline: int | None = None,
        may_restart: bool | None = True,
    ) -> bool:
        """Block until `is_over()`, which only `sources` change. False if the deadline comes first.

        A signal interrupts it, unless `may_restart` is None.
        """
        if is_over():
            return True
        machine, watched = self.machine, [*sources]
        timer = None if deadline is None else machine.at(deadline, self.wake, self.process.pid)
        for source in watched:
            source.watchers.append(self)
        try:
            while may_restart is None or self.next_signal() is None:
                if deadline is not None and deadline <= machine.tick:
                    return False
                self.idle_calls = self.calls_since_blocking = 0
                self.park()
                if is_over():
                    return True
            raise Interrupted(bool(may_restart))
        finally:
            for source in watched:
                source.watchers.remove(self)
            if timer is not None:
                timer.cancel()

    def rest_until(self, tick: int) -> None:
        """Lose the processor until the timers of a tick are due."""
        timer = self.machine.at(tick, self.wake)
        while timer.action is not None:
            self.park()

    def rest(self) -> None:
        self.rest_until(self.machine.tick + 1)

    def idle(self) -> None:
        """Count a call that found nothing to do."""
        self.idle_calls += 1
        if not self.idle_calls % _idle_period(self.idle_calls):
            self.rest()

    def offer_preemption(self, call: str) -> None:
        """Under Preempt, let the other threads and the rest of the tick's deliveries go first."""
        machine = self.machine
        if len(self.tree.threads) > 1 and not machine.is_halted:
            if machine.offer_switch(call, self.tid):
                self.rest_until(machine.tick)

    def become_leader(self) -> None:
        del self.tree.threads[self.tid]
        self.tid, self.cleared_at_exit = self.process.pid, 0
        self.tree.threads[self.tid] = self

    def forget(self) -> None:
        """Stop serving a thread that has ended."""
        self._is_gone = True
        self.process.threads.remove(self)
        del self.tree.threads[self.tid]
        if self._greenlet and not self.is_running:
            self._greenlet.parent = getcurrent()
            self._greenlet.throw()

    # Descriptors

    def hold(self, file: Description, flags: int, is_socket: bool = False) -> int:
        """Give it a descriptor for an open file that the supervisor keeps."""
        flags &= os.O_NONBLOCK | os.O_CLOEXEC
        file.is_nonblocking = bool(flags & os.O_NONBLOCK)
        if is_socket:  # So that `fstat` says so.
            descriptor = self.tracee.call("socket", socket.AF_UNIX, socket.SOCK_STREAM | flags, 0)
        else:
            descriptor = self.tracee.call("eventfd2", 0, flags)
        return self.table.install(descriptor, file)

    def described(self, descriptor: int, kind: type[Kind], refusal: int = errno.EINVAL) -> Kind:
        if not isinstance(file := self.table.get(descriptor), kind):
            self.check_open(descriptor)
            raise error(refusal)
        return file

    def link_to(self, descriptor: int) -> str:
        """A path by which the supervisor reaches the real file."""
        return f"/proc/{self.tracee.pid}/fd/{descriptor}"

    def check_open(self, descriptor: int) -> None:
        if not os.path.lexists(self.link_to(descriptor)):
            raise error(errno.EBADF)

    def is_a_file(self, descriptor: int) -> bool:
        self.check_open(descriptor)
        return isinstance(self.table.get(descriptor), RealFile | None)

    # Signals

    def blocks(self, number: int) -> bool:
        mask = self.tracee.blocked_signals() if self.mask_in_call is None else self.mask_in_call
        return bool(mask & bit(number)) and number not in signals.UNBLOCKABLE

    def next_signal(self) -> Signal | None:
        """The first that a handler can take now. Those with no handler act at once."""
        for holder in (self, self.process):
            for each in [each for each in holder.pending if not self.blocks(each.number)]:
                if self.process.action(each.number).handler > signals.IGNORE:
                    return each
                holder.pending.remove(each)
                self.process.act_by_default(each.number)
        return None

    def take_signal(self, mask: int) -> Signal | None:
        """Remove one of the pending signals in a mask."""
        for holder in (self, self.process):
            for each in holder.pending:
                if mask & bit(each.number):
                    holder.pending.remove(each)
                    return each
        return None

    def raise_signal(self) -> None:
        """Have the real thread run the next handler as soon as it goes on."""
        if self.raised is None and (found := self.next_signal()) is not None:
            self.raised = self.take_signal(bit(found.number))
            self.tracee.raise_signal(self.process.real_pid, found.number)
