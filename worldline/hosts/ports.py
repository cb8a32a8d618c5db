"""The two things that can be behind a role's `ctx`: a kernel, or a recorder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from worldline.kernel.context import Port, Stream
from worldline.kernel.host import Runaway
from worldline.kernel.kernel import MAX_EVENTS_IN_STEP, Kernel
from worldline.model.events import WORLD, Receipt
from worldline.model.values import Token, check_body


class PortState(NamedTuple):
    """What a snapshot keeps of a port."""

    stored: dict[Any, bytes]
    stream: Any
    born: int


class KernelPort(Port):
    def __init__(self, kernel: Kernel, name: str, state: PortState | None = None) -> None:
        super().__init__(name)
        self.kernel = kernel
        self.send = partial(kernel.send, name)
        self._born = 0  # The length of the log when the role last lost its memory.
        if state is not None:
            self.stored, self._born = state.stored.copy(), state.born
            self.stream = state.stream and Stream.at(state.stream)
        self._scanned = self._born
        self._receipts: list[Receipt] = []

    def state(self) -> PortState:
        return PortState(self.stored.copy(), self.stream and self.stream.getstate(), self._born)

    def forget(self) -> None:
        self.stored = dict(self.kernel.disks.get(self.name, ()))
        self._born = self._scanned = len(self.kernel.log)
        self._receipts = []

    def now(self) -> int:
        return self.kernel.clock_of(self.name, self.kernel.now)

    def seed(self) -> int:
        return self.kernel.seeds.get(self.name, 0)

    def choose(self, name: str, tokens: Sequence[Token]) -> int:
        return self.kernel.choose(self.name, name, tokens)

    def receipts(self) -> Sequence[Receipt]:
        """Most roles never ask, so they are read from the log only now."""
        log = self.kernel.log
        for record in log[self._scanned :]:
            if record.kind == "receive" and record.role == self.name:
                source, clock = record.peer or WORLD, self.kernel.clock_of(self.name, record.tick)
                self._receipts.append(Receipt(record.body, source, record.detail, clock))
        self._scanned = len(log)
        return self._receipts

    def act(self, action: str, *arguments: Any) -> None:
        getattr(self.kernel, action)(self.name, *arguments)

    def note(self, what: str) -> None:
        self.kernel.note(what, self.name)

    def wants_points(self, kind: str) -> bool:
        return kind in self.kernel.points

    def point(self, kind: str, name: str) -> bool:
        return self.kernel.point(self.name, kind, name)


class Recorder(Port):
    """Collects a handler's effects, for a kernel to carry out afterwards."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.clock = self.reseeded = 0
        self.picks: list[
            int
        ] = []  # The answers to its next choices. Any more take the first value.
        self._noted: set[str] = set()
        self.received: Sequence[Receipt] = ()
        self.effects: list[tuple[str, tuple[Any, ...]]] = []
        self.send = self._send

    def _send(self, to: str, body: Any) -> None:
        check_body(body)
        self.act("send", to, body)

    def now(self) -> int:
        return self.clock

    def seed(self) -> int:
        return self.reseeded

    def choose(self, name: str, tokens: Sequence[Token]) -> int:
        self.act("choose", name, tokens)
        return self.picks.pop(0) if self.picks else 0

    def receipts(self) -> Sequence[Receipt]:
        return self.received

    def act(self, action: str, *arguments: Any) -> None:
        self.effects.append((action, arguments))
        if len(self.effects) > MAX_EVENTS_IN_STEP:
            raise Runaway(f"one handler made more than {MAX_EVENTS_IN_STEP:,} events")

    def note(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            self.act("note", what)
