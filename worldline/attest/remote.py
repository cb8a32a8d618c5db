"""The checker's side of a worker: a role whose handlers run somewhere else."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any
from unittest import mock

from worldline.api.scenario import Scenario
from worldline.api.world import Plan, ProcessSpec
from worldline.attest import programs, wire
from worldline.attest.sandbox import Start
from worldline.hosts.ports import KernelPort
from worldline.kernel.context import Context
from worldline.kernel.host import Finding, Host
from worldline.kernel.kernel import Kernel
from worldline.kernel.systems import FILE_ACTIONS, FIRST_BOOT
from worldline.memory.fingerprint import Outline
from worldline.memory.layouts import Uncaptured
from worldline.model.assumptions import DRAW, GLOBAL_DRAW, SWITCH, UNSEEN_WRITE
from worldline.model.errors import Abandon, InputError
from worldline.model.events import Fields, Grounds, Record
from worldline.model.interventions import Schedule
from worldline.model.values import check_body, check_value, options_of, token
from worldline.run.runner import Runner

MAX_WORKERS = 64
MAX_FILE_BYTES = 1 << 30
START_SECONDS = 5


class WorkerFailed(Abandon):
    """Nothing can be concluded."""


class Crew:
    """One worker for each role, so that roles share no memory."""

    def __init__(
        self, tree: Path, spec: str, package: str, seconds: float, start: Callable[[str], Start]
    ) -> None:
        """`start` gives the way to run some code in the tree's sandbox."""
        self.tree, self.spec, self.seconds = tree, spec, seconds
        self._command, self._env = start("from worldline.attest.worker import main; main()")
        self.codec = wire.Codec(package)
        self.workers: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self.launchers: dict[Any, Any] = {}  # For the commands and servers of its tree.
        self.numbers = itertools.count()
        self._warm: set[str] = set()

    def start(self, role: str) -> None:
        if role in self.workers:
            return
        if len(self.workers) >= MAX_WORKERS:
            raise InputError(
                f"attestation runs at most {MAX_WORKERS} roles. Use a smaller scenario."
            )
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [*self._command, self.spec, role],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._env,
                cwd=self.tree,
                start_new_session=True,
            )
        ours.settimeout(self.seconds + START_SECONDS)
        self.workers[role] = (process, ours)

    def exchange(self, role: str, message: Any) -> Any:
        channel = self.workers[role][1]
        wire.send(channel, message)
        answer = wire.receive(channel, monotonic() + self.seconds)
        if role not in self._warm:
            self._warm.add(role)
            channel.settimeout(self.seconds)
        return answer

    def close(self) -> None:
        while self.workers:
            process, channel = self.workers.popitem()[1]
            channel.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class RemoteHost(Host):
    def __init__(
        self, crew: Crew, name: str, recipe: list[Any], modules: list[str], is_process: bool
    ) -> None:
        self.is_process = is_process
        self.crew, self.name, self.recipe, self.modules = crew, name, recipe, modules
        self.world = next(crew.numbers)  # A crash keeps it, and so the role's random stream.
        self._is_born = False
        self._stored: dict[Any, bytes] = {}  # The disk that it is next born with.
        self._boot = FIRST_BOOT
        self._pickles: dict[bytes, bytes] = {}  # The worker's own, by what stands for each here.

    def handle(self, kernel: Kernel, fields: Fields) -> None:
        given = Record(*fields)
        clock = kernel.clock_of(self.name, kernel.now)
        body = self.crew.codec.encode(given.body)
        request = [given.kind, clock, given.peer, body, given.detail, kernel.marking]
        with self._distrust():
            self._ask(kernel, [*request, sorted(kernel.points), kernel.seeds.get(self.name, 0)])

    def crashed(self, kernel: Kernel, role: str) -> Host:
        self._is_born = False
        self._stored = {
            key: self._pickles[data] for key, data in kernel.disks.get(role, {}).items()
        }
        self._boot = kernel.boot(role) if self.is_process else FIRST_BOOT
        return self

    def visible(self) -> Any:
        with self._distrust():
            return self.crew.codec.decode(self._ask(None, ["state"]))

    @contextlib.contextmanager
    def _distrust(self) -> Iterator[None]:
        try:
            yield
        except Finding:
            raise
        except (EOFError, ConnectionError):
            raise WorkerFailed(
                f"the worker for {self.name} exited before it had answered"
            ) from None
        except TimeoutError:
            raise WorkerFailed(
                f"the worker for {self.name} hung for {self.crew.seconds:g} s"
            ) from None
        except InputError as error:
            raise WorkerFailed(f"the worker for {self.name} misused ctx: {error!s:.300}") from None
        except Exception as error:
            raise WorkerFailed(
                f"the worker for {self.name} sent what is no answer ({error!s:.100})"
            ) from None

    def _ask(self, kernel: Any, request: list[Any]) -> Any:
        crew, birth = self.crew, None
        if not self._is_born:
            self._is_born = True
            birth = [self.recipe, crew.codec.encode((self._stored, *self._boot)), self.modules]
        message: Any = [self.world, birth, *request]
        while True:
            status, effects, *rest = crew.exchange(self.name, message)
            for action, *arguments in effects:
                self._effect(kernel, action, [crew.codec.decode(value) for value in arguments])
            if status == "done":
                return rest[0]
            if status == "raised":
                raise Finding(
                    str(rest[0]), str(rest[1])[:500], [str(line)[:200] for line in rest[2][:20]]
                )
            if status == "choose":
                options = options_of(rest[0], rest[1]).values()
                message = kernel.choose(self.name, rest[0], tuple(map(token, options)))
                continue
            if status != "point" or rest[0] not in kernel.points:
                raise WorkerFailed(f"the worker for {self.name} stopped: {rest[0]!s:.300}")
            message = kernel.point(self.name, rest[0], str(rest[1]))

    def _effect(self, kernel: Kernel, action: str, arguments: list[Any]) -> None:
        """Each effect passes the same checks as a local role's."""
        if action == "send":
            kernel.send(self.name, *arguments)
        elif action == "set_timer":
            Context(KernelPort(kernel, self.name)).set_timer(*arguments)
        elif action == "cancel_timer":
            kernel.cancel_timer(self.name, str(arguments[0]))
        elif action == "decide":
            body, (line, cited) = arguments
            for item in (body, *cited):
                check_body(item)
            kernel.decide(self.name, body, Grounds(str(line)[:200], tuple(cited)))
        elif action == "note":
            known = arguments[0] in (DRAW, SWITCH, UNSEEN_WRITE)
            kernel.note(arguments[0] if known else GLOBAL_DRAW, self.name)
        elif action == "file" and arguments[0] in FILE_ACTIONS:
            if arguments[0] == "write" and arguments[3] > MAX_FILE_BYTES:
                raise ValueError("a file that is too large")
            kernel.file(self.name, *arguments)
        elif action in ("keep_alive", "leave_unread"):
            getattr(kernel, action)(self.name, *arguments)
        elif action == "listen":
            kernel.listen(self.name, int(arguments[0]))
        else:
            # The worker's own pickle is only kept to be handed back. It is never opened here.
            key, opaque, value = arguments
            check_value(key, "a disk key")
            data = None
            if opaque is not None:
                data = _pickled(value) + len(self._pickles).to_bytes(8)
                self._pickles[data] = bytes(opaque)
            kernel.write(self.name, key, data)


def _pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:  # A stand-in for a class that only the candidate has cannot be named.
        return pickle.dumps(None)


class RemoteRunner(Runner):
    """The base's scenario, scheduler and invariants, around roles that run in workers."""

    def __init__(
        self, scenario: Scenario, case: str, crew: Crew, editable: set[str], base: Path
    ) -> None:
        """`base` is the tree that the scenario was loaded from."""
        super().__init__(scenario, case)
        self.crew, self.editable, self.base = crew, editable, base
        self._recipes: dict[str, dict[str, list[Any]]] = {}
        self._modules = sorted(editable)

    def build(self, schedule: Schedule = ()) -> Plan:
        plan = super().build(schedule)
        key = repr(plan.chosen)
        if key not in self._recipes:
            self._recipes[key] = self._find_recipes(schedule, plan)
        for name, role in plan.roles.items():
            if programs.is_program(role):
                plan.roles[name] = programs.moved(role, self.base, self.crew.tree)
                continue
            self.crew.start(name)
            recipe, is_process = self._recipes[key][name], isinstance(role, ProcessSpec)
            plan.roles[name] = RemoteHost(self.crew, name, recipe, self._modules, is_process)
        return plan

    def _find_recipes(self, schedule: Schedule, first: Plan) -> dict[str, list[Any]]:
        """Declare the world once more, noting the arguments that each role is made from."""
        made: dict[int, tuple[Any, ...]] = {}

        def noting(init: Any) -> Any:
            def __init__(role: Any, *args: Any, **kwargs: Any) -> None:
                made.setdefault(id(role), (args, kwargs, role))
                init(role, *args, **kwargs)

            return __init__

        with contextlib.ExitStack() as patches:
            for cls in {type(role) for role in first.roles.values()}:
                if (
                    cls.__init__ is not object.__init__
                    and self.crew.codec.name(cls)[0] in self.editable
                ):
                    patches.enter_context(mock.patch.object(cls, "__init__", noting(cls.__init__)))
            plan = super().build(schedule)
        names = list(plan.roles)
        declare = ["declare", names, self.case, plan.chosen]
        return {
            name: self._recipe(role, made.get(id(role), ((), {}))[:2], names) or declare
            for name, role in plan.roles.items()
        }

    def _recipe(self, role: Any, made: tuple[Any, ...], names: list[str]) -> list[Any] | None:
        codec = self.crew.codec
        process = isinstance(role, ProcessSpec)
        target = role.main if process else type(role)
        if (
            "<" in getattr(target, "__qualname__", "<")
            or codec.name(target)[0] not in self.editable
        ):
            return None
        try:
            if process:
                return [
                    "process",
                    names,
                    *codec.name(target),
                    codec.encode((role.args, {"daemon": role.daemon})),
                ]
            if Outline().of(target(*made[0], **made[1])) != Outline().of(role):
                return None  # The scenario changed it after making it.
            return ["call", names, *codec.name(target), codec.encode(made)]
        except (wire.NotPlain, Uncaptured, TypeError):
            return None
