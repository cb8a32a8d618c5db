"""A process that runs far from the kernel, and answers each request with its effects."""

from __future__ import annotations

from typing import Any

from worldline.api.world import ProcessSpec
from worldline.hosts.command import Reply, Request
from worldline.hosts.ports import Recorder
from worldline.hosts.process import ProcessHost
from worldline.kernel.host import Runaway, as_raised
from worldline.kernel.systems import FIRST_BOOT, Boot
from worldline.model.errors import InputError


class _Port(Recorder):
    points: tuple[str, ...] = ()

    def wants_points(self, kind: str) -> bool:
        return kind in self.points

    def point(self, kind: str, name: str) -> bool:
        self.act("point", kind, name)
        return bool(self.picks and self.picks.pop(0))


class Answerer:
    """One life of the process."""

    def __init__(
        self, name: str, spec: ProcessSpec, roles: list[str], boot: Boot = FIRST_BOOT
    ) -> None:
        self.name, self.port = name, _Port(name)
        self.host = ProcessHost(spec, self.port, roles, boot=boot)

    def answer(self, request: Request) -> Reply:
        port, process = self.port, self.host.role
        port.clock, port.marking, port.points = request.clock, request.marking, request.points
        port.picks, port.reseeded, port.effects = [*request.struck], request.seed, []
        problem: tuple[Any, ...] = ()
        try:
            self.host.handle(port, request.given)
        except (InputError, Runaway) as error:
            problem = ("refusal" if isinstance(error, InputError) else "runaway", str(error))
        except BaseException as error:
            problem = ("finding", *as_raised(self.name, error))
        if problem:
            process.stop()
        output = list(process.output)
        process.output.clear()
        return Reply(port.effects, output, (), problem)
