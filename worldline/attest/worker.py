"""A worker: runs one of the candidate's roles, and is trusted with nothing."""

from __future__ import annotations

import importlib
import operator
import pickle
import resource
import socket
import sys
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.attest import wire
from worldline.hosts import children
from worldline.hosts.ports import Recorder
from worldline.kernel.host import Host, as_raised
from worldline.kernel.systems import Boot
from worldline.machine import ambient
from worldline.model.errors import InputError, is_finding, origin, summary
from worldline.model.events import WORLD, Receipt, Record
from worldline.model.values import Token
from worldline.run.declared import host_for
from worldline.run.loader import load, open_folder, package_of

MAX_MEMORY_BYTES = 4 << 30
WORLDS_KEPT = 100  # An invariant that reads past states replays, and comes back to its own world.


class Mirror(Recorder):
    """Stands in for the kernel. It collects a handler's effects, to be sent back together."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.name)
        self.worker = worker
        self.received: list[Receipt] = []
        self.points: list[str] = []
        self.host: Host | None = None

    def take_effects(self) -> list[Any]:
        effects, self.effects, found = self.effects, [], []
        for action, arguments in effects:
            if action == "write":  # Its bytes come back after a crash; its value is for invariants.
                arguments = (*arguments, arguments[1] and pickle.loads(arguments[1]))
            encoded = (self.worker.codec.encode(value, action == "write") for value in arguments)
            found.append([action, *encoded])
        return found

    def wants_points(self, kind: str) -> bool:
        return kind in self.points

    def point(self, kind: str, name: str) -> bool:
        return bool(self._ask("point", kind, name))

    def choose(self, name: str, tokens: Sequence[Token]) -> int:
        return int(self._ask("choose", name, tokens))

    def _ask(self, what: str, *details: Any) -> Any:
        with ambient.outside():  # A process asks from one of its threads, which has no real socket.
            wire.send(self.worker.channel, [what, self.take_effects(), *details])
            return wire.receive(self.worker.channel)

    def close(self) -> None:
        if self.host is not None:
            self.host.release()


class Worker:
    def __init__(self, channel: socket.socket, spec: str, name: str) -> None:
        self.channel, self.spec, self.name = channel, spec, name
        self.codec = wire.Codec(open_folder(Path(spec.rpartition(":")[0]).parent))
        self.mirrors: OrderedDict[int, Mirror] = OrderedDict()
        self.scenario: Any = None
        self.patches = ExitStack()
        self.virtual = False

    def make(self, recipe: list[Any], mirror: Mirror, boot: Boot) -> Host:
        """From its arguments where it can be, so that this process never sees the truth."""
        how, names, *rest = recipe
        if how == "declare":
            if self.scenario is None:
                self.scenario = load(self.spec)
                self.codec.package = package_of(self.scenario)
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
            from worldline.machine.virtual import Machine

            self.virtual = True
            self.patches.enter_context(Machine(has_libraries=True).entered())
        return host_for(role, mirror, names, boot=boot)

    def serve(self) -> None:
        while True:
            world, birth, *request = wire.receive(self.channel)
            mirror = self.mirrors.get(world) or self.mirrors.setdefault(world, Mirror(self))
            self.mirrors.move_to_end(world)
            if len(self.mirrors) > WORLDS_KEPT:
                self.mirrors.popitem(last=False)[1].close()
            if birth is not None:
                self.start(mirror, *birth)
            if mirror.host is None:
                raise InputError(f"an invariant replayed the past over {WORLDS_KEPT} times")
            mirror.effects = []
            wire.send(self.channel, self.answer(mirror, mirror.host, *request))

    def start(self, mirror: Mirror, recipe: list[Any], stored: Any, modules: list[str]) -> None:
        mirror.close()
        for module in modules if self.scenario is None and recipe[0] != "declare" else ():
            importlib.import_module(self.codec.module(module))
        mirror.stored, *boot = self.codec.decode(stored)
        mirror.host, mirror.received = self.make(recipe, mirror, Boot(*boot)), []
        if not ambient.state.running:
            self.patches.enter_context(ambient.patched())
            ambient.state.running = True

    def answer(self, mirror: Mirror, host: Host, kind: str, *request: Any) -> list[Any]:
        if kind == "state":
            return ["done", [], self.codec.encode(host.visible(), True)]
        mirror.clock, sender, encoded, detail, mirror.marking, mirror.points, seed = request
        mirror.reseeded = seed
        body = self.codec.decode(encoded)
        if kind == "receive":
            mirror.received.append(Receipt(body, sender or WORLD, detail, mirror.clock))
        ambient.state.touched = None
        try:
            host.handle(mirror, Record(kind, mirror.clock, self.name, sender, body, -1, detail))
        except BaseException as error:
            if not is_finding(error):
                return ["refused", [], str(error)]
            return ["raised", mirror.take_effects(), *as_raised(self.name, error)]
        if (touched := ambient.state.touched) and touched[0] == ambient.GLOBAL_RANDOM:
            return ["refused", [], f"{touched[1]} reads {touched[0]}. Use ctx.random instead."]
        return ["done", mirror.take_effects(), None]


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    channel = children.control()
    try:
        Worker(channel, *sys.argv[1:]).serve()
    except EOFError:
        pass
    except Exception as error:
        wire.send(channel, ["refused", [], f"{origin(error)}: {summary(error)}"])
