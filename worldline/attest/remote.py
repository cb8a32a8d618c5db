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
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any
from unittest import mock

from worldline.api.scenario import Scenario
from worldline.api.world import Plan, ProcessSpec
from worldline.attest import programs
from worldline.attest.codec import MAX_MESSAGE_BYTES, TreeCodec
from worldline.attest.sandbox import Start
from worldline.hosts import children
from worldline.hosts.remote.codec import NotPlain, pack, unpack
from worldline.hosts.remote.host import RemoteHost
from worldline.hosts.remote.messages import FINDING, Reply, Request
from worldline.kernel.host import Finding
from worldline.memory.fingerprint import Outline
from worldline.memory.layouts import Uncaptured
from worldline.model import effects, inputs
from worldline.model.actions import CLOCK_STEP, NEW_PID
from worldline.model.assumptions import (
    DRAW,
    GAPS,
    GLOBAL_DRAW,
    OBJECT_ORDER,
    OWN_FILES,
    SWITCH,
)
from worldline.model.errors import Abandon, InputError, whole_number
from worldline.model.events import Grounds
from worldline.model.findings import BUILT_IN
from worldline.model.interventions import Schedule
from worldline.model.targets import CONFLICT
from worldline.model.values import check_body, check_value, options_of
from worldline.run.runner import Runner

MAX_WORKERS = 64
MAX_FILE_BYTES = 1 << 30
START_SECONDS = 5
_NOTES = (DRAW, OBJECT_ORDER, SWITCH, OWN_FILES, inputs.UPTIME, *GAPS)
_CHECKED_BY_THE_KERNEL = (
    effects.Send,
    effects.RenameFiles,
    effects.Sync,
    effects.FileLock,
    effects.SetTimeouts,
    effects.LeaveUnread,
    effects.FileLock,
    effects.HandleSigterm,
    effects.Changed,
)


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
        self.codec = TreeCodec(package)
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
        children.send(channel, pack(message))
        deadline = monotonic() + (channel.gettimeout() or 0)
        answer = unpack(children.receive(channel, MAX_MESSAGE_BYTES, deadline)[0])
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


class WorkerHost(RemoteHost):
    """Each effect passes the same checks as a local role's."""

    def __init__(
        self, crew: Crew, name: str, recipe: list[Any], modules: list[str], is_process: bool
    ) -> None:
        super().__init__(name)
        self.is_process, self.crew = is_process, crew
        self._world = next(crew.numbers)
        self._birth: list[Any] | None = [recipe, modules]
        self._points: frozenset[str] = frozenset()
        self._pickles: dict[bytes, bytes] = {}  # The worker's own, by what stands for each here.

    def handle(self, given: inputs.Input, emit: effects.Emit) -> None:
        if isinstance(given, inputs.Start):
            self._points = given.points
        elif isinstance(given, inputs.Crash):
            own = {key: self._pickles[data] for key, data in given.stored.items()}
            given = replace(given, stored=own)
        with self._distrust():
            super().handle(given, emit)

    def ask(self, request: Request) -> Reply:
        reply = self._screened(self._exchange(request.encode(self.crew.codec)))
        if reply.problem and isinstance(request.given, inputs.Crash):
            raise WorkerFailed(f"the worker for {self.name} could not make its role again")
        return reply

    def answer(self, answer: int) -> Reply:
        return self._screened(self.crew.exchange(self.name, answer))

    def ask_again(self, request: Request) -> Reply:
        raise ValueError("a question that it did not wait at")

    def visible(self) -> Any:
        with self._distrust():
            return self.crew.codec.decode(self._exchange(None))

    def _exchange(self, request: list[Any] | None) -> Any:
        birth, self._birth = self._birth, None
        return self.crew.exchange(self.name, [self._world, birth, request])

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

    def _screened(self, message: Any) -> Reply:
        reply = Reply.decode(message, self.crew.codec)
        asked = [*map(self._screened_effect, reply.effects)]
        if reply.is_waiting and not isinstance(asked[-1], effects.Question | effects.Output):
            raise ValueError("a wait with no question")
        if not reply.problem:
            return Reply(asked, reply.is_waiting)
        kind, *details = reply.problem
        if kind != FINDING:
            raise WorkerFailed(f"the worker for {self.name} stopped: {details[0]!s:.300}")
        name, reason, lines = details
        finding = (FINDING, str(name), str(reason)[:500], [str(line)[:200] for line in lines[:20]])
        return Reply(asked, problem=finding)

    def _screened_effect(self, effect: effects.Effect) -> effects.Effect:
        match effect:
            case effects.SetTimer(str(name), after):
                return effects.SetTimer(name, whole_number(after, f"after= of timer {name!r}"))
            case effects.Decide(body, (line, cited)):
                for item in (body, *cited):
                    check_body(item)
                return effects.Decide(body, Grounds(str(line)[:200], tuple(cited)))
            case effects.Store(key, data):
                check_value(key, "a disk key")
                return effects.Store(key, data and self._stand_in(*unpack(data)))
            case effects.Note(what):
                return effect if what in _NOTES else effects.Note(GLOBAL_DRAW)
            case effects.Choose(name, tokens):
                return effects.Choose(name, options_of(name, tokens)[0])
            case effects.Point(kind, str()) if kind in self._points or kind in (NEW_PID, CONFLICT):
                return effect
            case effects.ReadWallClock(str()) if CLOCK_STEP in self._points:
                return effect
            case effects.Exit(str(how)) if self.is_process:
                return effects.Exit(how[:500])
            case effects.Tolerate(finding, str(reason)) if finding in BUILT_IN:
                return effects.Tolerate(finding, reason[:500])
            case effects.WriteFile(offset=offset) if offset <= MAX_FILE_BYTES:
                return effect
            case effects.Touch(effects.CLOCK_READ, None) | effects.Touch(
                effects.SHARED_LINE, str()
            ):
                return effect
            case effects.CancelTimer(str()) | effects.Listen(int()):
                return effect
            case _ if isinstance(effect, _CHECKED_BY_THE_KERNEL):
                return effect
        raise ValueError(f"a {type(effect).__name__} that no role could ask for")

    def _stand_in(self, own: bytes, value: Any) -> bytes:
        """The worker's own pickle is only kept to be handed back. It is never opened here."""
        data = _pickled(self.crew.codec.decode(value)) + len(self._pickles).to_bytes(8)
        self._pickles[data] = bytes(own)
        return data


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
            plan.roles[name] = WorkerHost(self.crew, name, recipe, self._modules, is_process)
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
        except (NotPlain, Uncaptured, TypeError):
            return None
