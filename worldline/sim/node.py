"""One role inside the kernel: its object, its stores, and its outputs."""

from __future__ import annotations

from random import Random
from typing import TYPE_CHECKING, Any

from worldline.api.faults import Site
from worldline.model.errors import misuse, suggest
from worldline.model.events import Receipt
from worldline.model.segments import Segment
from worldline.model.values import ATOMS, check_body, field_names, subject_of, token
from worldline.sim.clock import DELIVERIES, TIMERS, Due
from worldline.sim.context import Context

if TYPE_CHECKING:
    from worldline.sim.kernel import Kernel

UP, PAUSED, DOWN = range(3)
MAX_PENDING = 250_000
MAX_EVENTS_IN_STEP = 1_000_000


class Runaway(BaseException):
    """Ends a handler that will not stop. A role's `except Exception` does not catch it."""


class Node:
    def __init__(self, kernel: Kernel, name: str, role: Any) -> None:
        self.kernel = kernel
        self.name = name
        self.role = role
        self.ctx = Context(self)
        self.routes: dict[str, tuple[int, bool]] = {}  # recipient: latency, ordered
        self.status = UP
        self.back_at: int | None = None  # When a pause or a crash ends.
        self.backlog: list[tuple[Any, ...]] = []  # What waits for a pause to end.
        self.skew = 0
        self.sender: str | None = None
        self.fault: tuple[str, Any] | None = None
        self.stream: Random | None = None
        self.timers: dict[str, tuple[int, int]] = {}  # name: (due, order)
        self.stored: dict[Any, bytes] = {}  # The disk as the role sees it,
        self.durable: dict[Any, bytes] = {}  # and as a crash would leave it.
        self.received: list[int] = []
        self.forgotten = 0  # How many receipts came before the last crash.
        self.watched = False  # Whether an output may be struck.
        self._view: list[Receipt] = []

    def now(self) -> int:
        return self.kernel.now + self.skew

    def receipts(self) -> list[Receipt]:
        kernel, view = self.kernel, self._view
        for index in self.received[self.forgotten + len(view) :]:
            _, tick, _, peer, body, cause, _ = kernel.log[index]
            view.append(Receipt(body, peer or "world", kernel.log[cause][1], tick + self.skew))
        return view

    def forget(self, role: Any) -> None:
        """Lose all that a crash loses."""
        self.role = role
        self.timers.clear()
        self.backlog.clear()
        self.stored = dict(self.durable)
        self.forgotten, self._view = len(self.received), []

    def send(self, to: str, body: Any) -> None:
        """The hot path: it checks the body inline, and calls out only for what is unusual."""
        kernel = self.kernel
        try:
            schema, fields, is_segment = kernel.schemas[type(body)]
            latency, ordered = self.routes[to]
        except (KeyError, TypeError):
            self._introduce(to, body)
            return self.send(to, body)
        for field in fields:
            if type(getattr(body, field)) not in ATOMS:
                check_body(body)
                break
        if self.status:
            return self._defer("send", to, body)
        subject = getattr(body, "subject", None)
        if subject is not None and type(subject) is not str:
            subject = subject_of(body)
        name, log, counts = self.name, kernel.log, kernel.counts
        address = ("message", name, to, schema, subject)
        nth = counts[address] = counts.get(address, 0) + 1
        place = kernel.network.join_feed(name, to, body) if ordered or is_segment else None
        order = kernel.order = kernel.order + 2  # Odd numbers are left for duplicates.
        due = Due()
        due.callbacks = kernel.on_message
        due.item = ("message", address, nth, body, len(log), order, place)
        log.append(("send", kernel.now, name, to, body, kernel.cause, nth))
        kernel.clock.schedule(due, DELIVERIES + order, latency)  # type: ignore[arg-type]
        if len(kernel.queue) > MAX_PENDING:
            raise Runaway(f"more than {MAX_PENDING:,} messages and timers were pending at once")
        if self.watched:
            self._after_output("send", to, schema, subject, nth)

    def _introduce(self, to: Any, body: Any) -> None:
        """Look up a recipient and a schema, the first time that each is used."""
        check_body(body)
        cls, plan = type(body), self.kernel.plan
        self.kernel.schemas[cls] = (cls.__name__, field_names(cls), isinstance(body, Segment))
        if not isinstance(to, str) or to not in self.kernel.nodes:
            hint = suggest(to, self.kernel.nodes)
            if to is None:
                hint = "ctx.sender is None unless another role sent the body."
            raise misuse(f"role {self.name!r} sends to {to!r}, which is not a role. {hint}")
        self.routes[to] = (plan.latency.get((self.name, to), 1), (self.name, to) in plan.ordered)

    def act(self, action: str, *arguments: Any) -> None:
        if len(self.kernel.log) - self.kernel.cause > MAX_EVENTS_IN_STEP:
            raise Runaway(f"one handler made more than {MAX_EVENTS_IN_STEP:,} events")
        if self.status:
            self._defer(action, *arguments)
        else:
            _ACTIONS[action](self, *arguments)

    def replay(self, action: str, *arguments: Any) -> None:
        """Carry out an output that waited for a pause to end."""
        _ACTIONS[action](self, *arguments)

    def _defer(self, *action: Any) -> None:
        """Python cannot suspend a handler, so it runs on and its outputs wait, or are lost."""
        self.backlog.append(("output", self.kernel.cause, *action))
        if len(self.backlog) > MAX_PENDING:
            raise Runaway(f"more than {MAX_PENDING:,} outputs waited for {self.name!r}")

    def _set(self, name: str, after: int) -> None:
        kernel = self.kernel
        self._cancel(name)
        due = kernel.now + after
        order = kernel.order = kernel.order + 2
        self.timers[name] = (due, order)
        index = kernel.record("set", self.name, detail=(name, due))
        kernel.schedule(due, TIMERS + order, ("timer", self.name, name, order, index))

    def _cancel(self, name: str) -> None:
        timer = self.timers.pop(name, None)
        if timer is not None:
            self.kernel.record("cancel", self.name, detail=(name, timer[0]))

    def _decide(self, body: Any, line: str, cited: tuple[Any, ...]) -> None:
        kernel = self.kernel
        kernel.decided.append(kernel.record("decide", self.name, None, body, (line, cited)))
        self._counted("decide", type(body).__name__, subject_of(body))

    def _disk(self, key: Any, data: bytes | None) -> None:
        if data is None:
            self.durable.pop(key, None)
        else:
            self.durable[key] = data
        self.kernel.record("disk", self.name, detail=token(key))
        self._counted("disk", None, token(key))

    def _counted(self, output: str, schema: str | None, subject: Any) -> None:
        nth = self.kernel.count((self.name, output, schema, subject))
        if self.watched:
            self._after_output(output, None, schema, subject, nth)

    def _after_output(self, *address: Any) -> None:
        kernel = self.kernel
        hit = kernel.strike(Site(("output", self.name, *address), kernel.now, kernel.now))
        if hit is not None:
            kernel.halt(self, hit)

    def wants_points(self, kind: str) -> bool:
        return kind in self.kernel.point_kinds

    def point(self, kind: str, name: str) -> bool:
        """A place inside a process where the schedule may cancel a task or put off a timer."""
        kernel = self.kernel
        if self.status:
            return False
        address = ("point", self.name, kind, name)
        hit = kernel.strike(Site((*address, kernel.count(address)), kernel.now, kernel.now))
        if hit is not None:
            kernel.record("fault", self.name, detail=hit)
        return hit is not None


_ACTIONS: dict[str, Any] = {
    "send": Node.send,
    "set": Node._set,
    "cancel": Node._cancel,
    "decide": Node._decide,
    "disk": Node._disk,
}
