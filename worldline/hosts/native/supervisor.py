"""The host of one life of a command's real processes. It runs in a process of its own."""

from __future__ import annotations

import errno
import os
import signal
import string
import sys
from pathlib import Path

from worldline.api.context import Port
from worldline.hosts.native import calls, launch, serving, signals
from worldline.hosts.native.disk import FOLDER, TEMPORARY, Disk, is_system_file
from worldline.hosts.native.machine import Machine
from worldline.hosts.native.signals import Signal
from worldline.hosts.native.system_files import HOME, USER
from worldline.hosts.native.tasks import INIT, Process, Tree
from worldline.hosts.remote.messages import Setting
from worldline.kernel.host import Finding, Host, Runaway
from worldline.kernel.tcp.parts import parts_of
from worldline.model.actions import JOINED, NEW_PID, OUT_OF_MEMORY, PAUSE
from worldline.model.assumptions import TOUCHES
from worldline.model.effects import (
    CancelTimer,
    Emit,
    Exit,
    HandleSigterm,
    LeaveUnread,
    Point,
    SetTimer,
    Stream,
    Tolerate,
)
from worldline.model.errors import UNKNOWN_CALL, Mistake
from worldline.model.file_trees import FIRST_BOOT, Boot
from worldline.model.findings import EXITED
from worldline.model.inputs import Arrive, Crash, Input, Interrupt, Receive, Resume, Start, Timeout
from worldline.model.segments import Packet

_TIMER = "loop"  # The name of the one timer that it sets in the kernel.
_FIRST_PID, _PIDS_IN_LIFE, _LIVES = 100, 4_000, 1_000
_MAX_TURNS_IN_INPUT = 2_000_000
# These differ from run to run, or name things of the real machine's.
_DROPPED = ("_", "OLDPWD", "SHLVL", "PYTEST_", "PYTHONOPTIMIZE", "WORLDLINE_", "LC_", "XDG_")
OWN_ENVIRONMENT = {
    "WORLDLINE_FOLDER": FOLDER,
    "HOME": HOME,
    "TMPDIR": TEMPORARY,
    "USER": USER,
    "LOGNAME": USER,
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
}


def inherited_environment() -> dict[str, str]:
    """That of Worldline itself. This interpreter's own scripts come first on its PATH."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    path = os.pathsep.join((os.path.dirname(sys.executable), env.get("PATH", os.defpath)))
    return env | {"PATH": path}


def _expanded(text: str, env: dict[str, str]) -> str:
    return string.Template(text.replace("$$", "$$$$")).safe_substitute(env)


class Supervisor(Host):
    is_process = True
    machine_kind, disk_kind = Machine, Disk
    # These are set when it starts.
    _machine: Machine
    _tree: Tree
    _first: Process

    def __init__(self, setting: Setting, root: Path) -> None:
        """Its disk is made at `root`."""
        self.name, self._setting, self._root = setting.name, setting, root
        self._port = Port(setting.name)
        self._boot = FIRST_BOOT
        self._is_started = self._has_ended = self._is_terminated = self._handles_sigterm = False
        self._is_first_killed = False  # For lack of memory.
        self._timer_tick: int | None = None
        self._unread: tuple[Stream, ...] = ()

    @property
    def tree(self) -> Tree | None:
        return self._tree if self._is_started else None

    def environment(self) -> dict[str, str]:
        return inherited_environment()

    def files_to_start_with(self) -> Boot:
        return self._boot

    def query(self, tick: int, arguments: bytes) -> bytes:
        """Only a server has an answer for an invariant."""
        raise NotImplementedError

    def handle(self, given: Input, emit: Emit) -> None:
        self._port.take(given, emit)
        self._port.received.clear()
        if isinstance(given, Crash):
            self._boot = given.boot
        elif isinstance(given, Start):
            self._start(given)
        if self._is_started:
            self._machine.set_tick(given.clock)
            with serving.watching(self.name):
                self._take(given)

    def _take(self, given: Input) -> None:
        machine = self._machine
        match given:
            case Receive(_, sender, body, _, marking) if sender and isinstance(body, Packet):
                for part in parts_of(body, marking):
                    machine.stack.receive(sender, part)
                    if marking == JOINED:  # It is read with the rest of its tick.
                        return self._set_timer(machine.tick)
                    self._run()
            case Arrive(_, sender, body):
                machine.stack.receive(sender, body)
                self._prepare_for_crash()
            case Timeout() | Resume():
                if given == Timeout(given.clock, _TIMER):
                    self._timer_tick = None
                machine.is_halted = False
                machine.expire(machine.tick)
                self._run()
            case Interrupt(_, number) if number != signal.SIGKILL:  # A crash follows that.
                machine.signals += [number] if number else []
                self._run()
            case Start():
                self._run()

    def _start(self, given: Start) -> None:
        _, command, roles, folders = self._setting
        machine = self._machine = self.machine_kind(self._port, roles)
        env = self.environment() | OWN_ENVIRONMENT | {"PWD": command.cwd}
        env |= {name: _expanded(text, {"WORLDLINE_FOLDER": FOLDER}) for name, text in command.env}
        env = dict(sorted(env.items()))
        words = [*command.words]
        if not command.is_for_shell:
            words = [_expanded(word, env) for word in words]
        named = [*words, *env.values(), command.cwd]
        disk = self.disk_kind(machine, self.files_to_start_with(), self._root, folders, named)
        machine.before_send = disk.tracker.scan
        first_id = _FIRST_PID
        if given.is_restart and self._port.emit(Point(NEW_PID, "getpid")):
            first_id += _PIDS_IN_LIFE * (1 + machine.epoch % _LIVES)
        tree = self._tree = Tree(machine, disk, first_id, serving.serve)
        tracee = launch.start(words, env, command.cwd, [disk.root, *folders], calls.UNTRAPPED)
        launch.prepare(tracee, machine.random, disk.clock_page)
        self._first = tree.start(tracee, words[0], machine.console.write)
        self._is_started, self._boot = True, FIRST_BOOT
        if PAUSE in given.points:  # A read of a clock is no site.
            machine.note(TOUCHES)

    def _run(self) -> None:
        """Run threads until all of them wait."""
        machine = self._machine
        for _ in range(_MAX_TURNS_IN_INPUT):
            while machine.signals:
                self._take_signal(machine.signals.pop(0))
            if self._is_over():
                self._end()
            if machine.is_halted:
                return
            if not machine.ready:
                self._prepare_for_crash()
                return self._wait()
            machine.ready.popleft().take_turn()
        raise Runaway(f"{machine.name} changed threads {_MAX_TURNS_IN_INPUT:,} times in one tick")

    def _wait(self) -> None:
        self._set_timer(self._machine.next_timer())

    def _take_signal(self, number: int) -> None:
        if number != OUT_OF_MEMORY:
            self._is_terminated = True
            return self._first.send(Signal(number, signals.BY_PROCESS, INIT))
        living = self._tree.living()[::-1]  # The youngest is tried first.
        if living:
            names = [f"{process.program} {process.pid}" for process in living]
            victim = living[names.index(self._machine.ctx.choose("process to kill", names))]
            self._machine.console.add_line(f"Out of memory: killed {victim.program} {victim.pid}")
            self._is_first_killed |= victim is self._first
            victim.end(signal.SIGKILL)

    def _is_over(self) -> bool:
        """A first process that exits cleanly may leave a daemon behind it."""
        if self._first.status is None or self._has_ended:
            return False
        is_managed = self._is_terminated or self._port.start.is_service
        has_failed = self._first.status and not self._is_first_killed
        return bool(has_failed) or is_managed or not self._tree.living()

    def _end(self) -> None:
        machine, status, self._has_ended = self._machine, self._first.status or 0, True
        self._tree.kill_all()
        how = f"exited with status {os.WEXITSTATUS(status)}"
        if os.WIFSIGNALED(status):
            how = f"was ended by {signals.name_of(status)}"
        is_expected = self._is_terminated or self._is_first_killed or self._port.start.is_service
        if status and not is_expected:
            reason = f"{machine.name} {how}"
            self._blame_refusal(reason)
            if EXITED not in self._port.start.tolerated:
                raise Finding(EXITED, reason, [line for _, line in machine.console.lines()[-5:]])
            machine.tell(Tolerate(EXITED, reason))
        self._prepare_for_crash()
        machine.tell(Exit(how))

    def _blame_refusal(self, reason: str) -> None:
        """It is no finding if the program's last words are an error that only a world gives."""
        lines = self._machine.console.lines()
        said = " ".join(line for tick, line in lines if tick == lines[-1][0]).lower()
        for number, what in self._tree.refused.items():
            if os.strerror(number).lower() in said or errno.errorcode[number].lower() in said:
                raise Mistake(
                    UNKNOWN_CALL,
                    f"{reason}, since a world has no {what}. Turn off the feature that needs it.",
                )

    def _prepare_for_crash(self) -> None:
        """Tell the kernel what a crash or a SIGTERM would find."""
        machine = self._machine
        if not machine.may_crash:
            return
        self._tree.disk.tracker.scan()
        if (unread := machine.stack.unread()) != self._unread:
            self._unread = unread
            machine.tell(LeaveUnread(unread))
        if not self._handles_sigterm:  # Even by default, only its first process would die of one.
            self._handles_sigterm = True
            machine.tell(HandleSigterm(True))

    def _set_timer(self, tick: int | None) -> None:
        if tick != self._timer_tick:
            self._timer_tick, machine = tick, self._machine
            machine.tell(
                CancelTimer(_TIMER)
                if tick is None
                else SetTimer(_TIMER, max(0, tick - machine.tick))
            )

    def take_output(self, is_last: bool) -> list[tuple[int, str]]:
        if not self._is_started:
            return []
        if is_last:
            self._machine.console.close()
        return self._machine.console.take_lines()

    def take_files(self) -> list[str]:
        """The real files that it has opened since the last call, but for the system's own."""
        opened = self._tree.disk.opened if self._is_started else []
        found, opened[:] = opened[:], []
        return [path for path in found if not is_system_file(path)]

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        if self._is_started:
            self._machine.closed = True
            self._tree.kill_all()
