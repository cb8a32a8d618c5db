"""A worker: runs one of the candidate's roles, and is trusted with nothing."""

from __future__ import annotations

import importlib
import operator
import os
import resource
import socket
import sys
from collections import OrderedDict
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.attest import wire
from worldline.loader import load, open_folder
from worldline.model.errors import InputError, origin, summary, user_traceback
from worldline.model.events import Receipt
from worldline.model.values import check_body
from worldline.runner import animate
from worldline.sim import ambient
from worldline.sim.context import Context
from worldline.sim.hosted import Hosted, visible
from worldline.sim.kernel import ROLE_RAISED, Finding

MAX_MEMORY_BYTES = 4 << 30
WORLDS_KEPT = 100  # An invariant that reads past states replays, and comes back to its own world.


class Mirror:
    """Stands in for the kernel. It collects a handler's outputs, to be sent back together."""

    def __init__(self, worker: Worker, name: str) -> None:
        self.worker, self.name = worker, name
        self.sender: str | None = None
        self.fault: tuple[str, Any] | None = None
        self.stream: Random | None = None
        self.stored: dict[Any, bytes] = {}
        self.received: list[Receipt] = []
        self.outputs: list[Any] = []
        self.points: list[str] = []
        self.clock = 0
        self.role: Any = None
        self.ctx = Context(self)

    def now(self) -> int:
        return self.clock

    def receipts(self) -> list[Receipt]:
        return self.received

    def send(self, to: str, body: Any) -> None:
        check_body(body)
        self.act("send", to, body)

    def act(self, action: str, *arguments: Any) -> None:
        if action == "disk":  # Its bytes come back after a crash; its value is for invariants.
            value = None if arguments[1] is None else self.ctx.disk[arguments[0]]
            arguments = (*arguments, value)
        self.outputs.append(
            [action, *(self.worker.codec.encode(a, action == "disk") for a in arguments)]
        )

    def wants_points(self, kind: str) -> bool:
        return kind in self.points

    def point(self, kind: str, name: str) -> bool:
        outputs, self.outputs = self.outputs, []
        wire.send(self.worker.channel, ["point", outputs, kind, name])
        return bool(wire.receive(self.worker.channel))

    def close(self) -> None:
        if isinstance(self.role, Hosted):
            self.role.release()


class Worker:
    def __init__(self, channel: socket.socket, root: str, spec: str, name: str) -> None:
        self.channel, self.spec, self.name = channel, spec, name
        sys.path[:0] = [root, os.path.join(root, "src")]
        self.codec = wire.Codec(open_folder(Path(spec.rpartition(":")[0]).parent))
        self.mirrors: OrderedDict[int, Mirror] = OrderedDict()
        self.scenario: Any = None
        self.patches = ExitStack()
        self.virtual = False

    def make(self, recipe: list[Any]) -> Any:
        """From its arguments where it can be, so that this process never sees the truth."""
        how, names, *rest = recipe
        if how == "declare":
            if self.scenario is None:
                self.scenario = load(self.spec)
                self.codec.package = self.scenario.function.__module__.partition(".")[0]
            role = self.scenario.build(rest[0], rest[1]).roles[self.name]
        else:
            target = operator.attrgetter(rest[1])(
                importlib.import_module(self.codec.module(rest[0]))
            )
            args, kwargs = self.codec.decode(rest[2])
            role = (
                ProcessSpec(target, args, **kwargs) if how == "process" else target(*args, **kwargs)
            )
        if isinstance(role, ProcessSpec) and not self.virtual:
            from worldline.aio.virtual import patched

            self.virtual = True
            self.patches.enter_context(patched())
        return animate(role, names)

    def serve(self) -> None:
        while True:
            world, birth, handler, *request = wire.receive(self.channel)
            mirror = self.mirrors.get(world) or self.mirrors.setdefault(
                world, Mirror(self, self.name)
            )
            self.mirrors.move_to_end(world)
            if len(self.mirrors) > WORLDS_KEPT:
                self.mirrors.popitem(last=False)[1].close()
            if birth is not None:
                mirror.close()
                for module in (
                    birth[2] if self.scenario is None and birth[0][0] != "declare" else ()
                ):
                    importlib.import_module(self.codec.module(module))
                mirror.role, mirror.stored, mirror.received = (
                    self.make(birth[0]),
                    self.codec.decode(birth[1]),
                    [],
                )
                if not ambient.state.running:
                    self.patches.enter_context(ambient.patched())
                    ambient.state.running = True
            if mirror.role is None:
                raise InputError(f"an invariant replayed the past over {WORLDS_KEPT} times")
            mirror.outputs = []
            wire.send(self.channel, self.answer(mirror, handler, request))

    def answer(self, mirror: Mirror, handler: str, request: list[Any]) -> list[Any]:
        role = mirror.role
        if handler == "state":
            return ["done", [], self.codec.encode(visible(role), True)]
        mirror.clock, mirror.sender, mirror.fault, mirror.points, happened, encoded = request
        arguments = [self.codec.decode(argument) for argument in encoded]
        if handler == "on_message":
            mirror.received.append(
                Receipt(arguments[0], mirror.sender or "world", happened, mirror.clock)
            )
        if handler == "on_restart" and not hasattr(role, handler):
            handler = "on_start"
        ambient.state.touched = None
        try:
            getattr(role, handler, lambda *_: None)(mirror.ctx, *arguments)
        except InputError as error:
            return ["refused", [], str(error)]
        except Finding as finding:
            return ["raised", mirror.outputs, *finding.detail]
        except Exception as error:
            reason = f"{self.name} raised {summary(error)} at {origin(error)}"
            return ["raised", mirror.outputs, ROLE_RAISED, reason, user_traceback(error)]
        if (touched := ambient.state.touched) and touched[0] == ambient.GLOBAL_RANDOM:
            return ["refused", [], f"{touched[1]} reads {touched[0]}. Use ctx.random instead."]
        return ["done", mirror.outputs, None]


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        Worker(channel, *sys.argv[1:]).serve()
    except EOFError:
        pass
    except Exception as error:
        wire.send(channel, ["refused", [], f"{origin(error)}: {summary(error)}"])
