"""The kernel: takes what is due from the clock, and calls one handler for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from worldline.api.faults import Revoke, Site
from worldline.api.world import Plan
from worldline.model.errors import InputError, origin, summary, user_traceback
from worldline.model.events import Record
from worldline.model.interventions import BEFORE_START, Intervention, Target
from worldline.model.segments import Abort, Segment
from worldline.model.values import show
from worldline.sim.clock import DELIVERIES, FAULTS, STARTS, Clock, Due, Entry
from worldline.sim.context import Disk
from worldline.sim.hosted import Hosted, is_process
from worldline.sim.network import Network
from worldline.sim.node import DOWN, PAUSED, UP, Node, Runaway

MAX_STEPS_IN_TICK = 300_000
FOREVER = 1 << 62
ROLE_RAISED = "role.raised"

Visitor = Callable[[Site, Intervention | None], Intervention | None]


class Finding(Exception):
    """Raised by a role's host to fail the world under a name of its own."""

    def __init__(self, name: str, reason: str, lines: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.detail = (name, reason, tuple(lines))


class Kernel:
    def __init__(
        self, plan: Plan, roles: dict[str, Any], reborn: Callable[[str], Any], now: int = 0
    ) -> None:
        self.plan = plan
        self.reborn = reborn  # Gives a role as it was declared, for after a crash.
        self.clock = Clock(now)
        self.queue = self.clock.queue
        self.now = now
        self.nodes = {name: Node(self, name, role) for name, role in roles.items()}
        self.schemas = plan.schemas
        self.network = Network(self)
        self.on_message: Any = (self._message_due,)
        self._on_other: Any = (self._other_due,)

        self.log: list[Record] = []
        self.facts: list[int] = []
        self.decided: list[int] = []
        self.counts: dict[tuple[Any, ...], int] = {}
        self.order = 0
        self.steps = 0
        self.cause = -1
        self.ended: str | None = None  # "raised", or the limit that was met.

        self.waiting: dict[Target, Intervention] = {}
        self.applied: list[tuple[Intervention, Site]] = []
        self.visitor: Visitor | None = None
        self.watcher: Callable[[Node, Any], Any] | None = None  # May wrap each handler call.
        self.point_kinds: set[str] = set()
        self.after_step: list[Callable[[], None]] = []

    # Setting up

    def begin(self) -> None:
        for name in self.nodes:
            self.order += 2
            self.schedule(0, STARTS + self.order, ("start", name))
        for tick, role, body in self.plan.facts:
            self.order += 2
            self.schedule(tick, DELIVERIES + self.order, ("fact", role, body))

    def intervene(self, interventions: Iterable[Intervention]) -> None:
        """Arm interventions, none of which applies before the present tick."""
        timed = []
        for hit in interventions:
            form = hit.target[0]
            node = self.nodes.get(hit.role or "")
            if form == "choice":
                if hit.target[1] in self.plan.chosen:
                    self.applied.append((hit, Site(hit.target, BEFORE_START, BEFORE_START)))
                continue
            self.waiting[hit.target] = hit
            if form == "tick":
                timed.append(hit)
            elif node is not None and form == "clock":
                node.skew = hit.amount
                self.strike(Site(hit.target, BEFORE_START, BEFORE_START))
            elif node is not None:
                node.watched |= form == "output"
                self.point_kinds.add(hit.kind)
        for rank, hit in enumerate(sorted(timed, key=lambda hit: hit.target)):
            self.schedule(hit.target[1], FAULTS + rank, ("fault", hit))

    def visit(self, visitor: Visitor) -> None:
        """Show `visitor` every site from here on. What it returns is applied there."""
        self.visitor = visitor
        for fault in self.plan.faults:
            self.point_kinds.add(fault.kind)
            if fault.kind in ("pause", "crash"):
                for name in self.nodes if fault.roles is None else fault.roles:
                    self.nodes[name].watched = True

    # The loop

    def run(self, until: int = FOREVER) -> None:
        """Run every step up to and including tick `until`."""
        if self.plan.stop is not None:
            until = min(until, self.plan.stop)
        queue, step, after_step = self.queue, self.clock.step, self.after_step
        most = self.plan.max_steps
        try:
            while queue and self.ended is None and (tick := queue[0][0]) <= until:
                self.now, room = tick, min(MAX_STEPS_IN_TICK, most - self.steps)
                for self.steps in range(self.steps + 1, self.steps + room + 1):  # noqa: B020
                    step()
                    if after_step:
                        for hook in after_step:
                            hook()
                    if not queue or queue[0][0] != tick or self.ended is not None:
                        break
                else:
                    full = room == MAX_STEPS_IN_TICK
                    span = f"{MAX_STEPS_IN_TICK:,} in one tick" if full else f"{most:,} steps"
                    raise Runaway(f"it met the step limit of {span}")
        except Runaway as runaway:
            self.ended = f"the world did not end: at tick {self.now}, {runaway}"

    def tick_is_over(self) -> bool:
        return not self.queue or self.queue[0][0] != self.now

    def next_tick(self) -> int | None:
        """The tick of the next step, or None if the world is over."""
        if not self.queue or self.ended is not None:
            return None
        tick: int = self.queue[0][0]
        return None if self.plan.stop is not None and tick > self.plan.stop else tick

    def schedule(self, tick: int, order: int, item: tuple[Any, ...]) -> None:
        due = Due()
        due.callbacks = self.on_message if item[0] == "message" else self._on_other
        due.item = item
        self.clock.schedule(due, order, tick - self.clock.now)  # type: ignore[arg-type]

    def _message_due(self, due: Due) -> None:
        message = due.item
        network = self.network
        if self.waiting or self.visitor or message[6] or network.cuts or network.parked:
            network.fall_due(message)
        else:
            address = message[1]
            self.deliver(address[2], address[1], message[3], message[4], None)

    def _other_due(self, due: Due) -> None:
        item = due.item
        self.cause = -1
        match item[0]:
            case "timer":
                self._fire(*item[1:])
            case "start":
                self._start(self.nodes[item[1]], "start")
            case "fact":
                self._fact(item[1], item[2])
            case "fault":
                self._timed_fault(item[1])
            case "back":
                self._come_back(self.nodes[item[1]], item[2])
            case _:
                self.network.travel(item)

    # Calling handlers

    def deliver(self, to: str, sender: str | None, body: Any, sent: int, fault: Any) -> None:
        node, log = self.nodes[to], self.log
        if node.status or self.ended:
            return self._undelivered(node, sender, body, sent, fault)
        index = self.cause = len(log)
        node.received.append(index)
        log.append(("receive", self.now, to, sender, body, sent, None))
        handler = getattr(node.role, "on_message", None)
        if self.watcher is not None:
            handler = self.watcher(node, handler)
        if handler is not None:
            node.sender, node.fault = sender, fault
            try:
                handler(node.ctx, body)
            except (Exception, SystemExit) as error:
                self._raised(node, error)
            node.sender = None
            if node.status == DOWN:
                self._wipe(node)

    def _undelivered(
        self, node: Node, sender: str | None, body: Any, sent: int, fault: Any
    ) -> None:
        if node.status == PAUSED:
            node.backlog.append(("receive", sent, sender, body, fault))
        elif node.status == DOWN:
            self.log.append(("lost", self.now, node.name, sender, body, sent, "it is down"))
            if sender and isinstance(body, Segment) and not isinstance(body, Abort):
                self.cause = len(self.log) - 1
                self._as_system(node, lambda: node.send(sender, Abort(body.subject)))

    def _call(self, node: Node, handler_name: str, *arguments: Any) -> None:
        handler = getattr(node.role, handler_name, None)
        if self.watcher is not None:
            handler = self.watcher(node, handler)
        if handler is not None:
            try:
                handler(node.ctx, *arguments)
            except (Exception, SystemExit) as error:
                self._raised(node, error)
            if node.status == DOWN:
                self._wipe(node)

    def _raised(self, node: Node, error: BaseException) -> None:
        if isinstance(error, InputError):
            raise error
        if node.status == DOWN:  # It crashed before it got this far.
            return
        if isinstance(error, Finding):
            detail = error.detail
        else:
            where = f" at {line}" if (line := origin(error)) else ""
            reason = f"{node.name} raised {summary(error)}{where}"
            detail = (ROLE_RAISED, reason, tuple(user_traceback(error)))
        self.record("raise", node.name, detail=detail)
        self.ended = "raised"

    def _start(self, node: Node, kind: str) -> None:
        if node.status == PAUSED:
            node.backlog.append(("start", -1, kind))
        elif node.status == UP:
            self.cause = self.record(kind, node.name)
            again = kind == "restart" and hasattr(node.role, "on_restart")
            self._call(node, "on_restart" if again else "on_start")

    def _fire(self, role: str, name: str, order: int, cause: int) -> None:
        node = self.nodes[role]
        timer = node.timers.get(name)
        if timer is None or timer[1] != order:  # Cancelled, replaced, or lost in a crash.
            return
        if node.status == PAUSED:
            node.backlog.append(("timer", cause, name, order))
            return
        del node.timers[name]
        self.cause = cause
        self.cause = self.record("timer", role, detail=name)
        self._call(node, "on_timer", name)

    def _fact(self, role: str | None, body: Any) -> None:
        index = self.record("truth", role, None, body)
        self.facts.append(index)
        if role is not None:
            self.deliver(role, None, body, index, None)

    def finish(self) -> None:
        """Let processes say whether they are stuck, and let go of what they hold."""
        if not self.plan.has_processes:
            return
        quiet = not self.live_agenda()
        for node in self.nodes.values():
            if self.ended is None and node.status == UP and is_process(node.role):
                self.cause = -1
                self._call(node, "on_finish", quiet)

    # Faults that strike a role or a link

    def strike(
        self, site: Site, applies: Callable[[Intervention, Site], bool] | None = None
    ) -> Intervention | None:
        """The intervention that applies at `site`, if any."""
        hit = self.waiting.get(site.target)
        if hit is not None and applies is not None and not applies(hit, site):
            hit = None
        if self.visitor is not None:
            hit = self.visitor(site, hit)
        if hit is not None:
            self.waiting.pop(site.target, None)
            self.applied.append((hit, site))
        return hit

    def _timed_fault(self, hit: Intervention) -> None:
        _, tick, kind, who = hit.target
        site = Site(hit.target, tick, tick)
        node = self.nodes.get(hit.role or "")
        if kind in ("hold", "partition"):
            if all(role in self.nodes for link in who[0] for role in link):
                self.strike(site)
                self.record("fault", None, detail=hit)
                self.network.cuts.append((kind, *who, tick + hit.amount))
        elif kind == "revoke":
            for fault in self.plan.faults:
                if isinstance(fault, Revoke) and (fault.role, show(fault.body)) == who:
                    self.strike(site)
                    self.record("fault", fault.role, detail=hit)
                    self.schedule(tick, DELIVERIES, ("fact", fault.role, fault.body))
                    break
        elif node is not None and node.status in ((UP,) if kind == "pause" else (UP, PAUSED)):
            self.strike(site)
            self.halt(node, hit)
            if kind == "crash":
                self._wipe(node)

    def halt(self, node: Node, hit: Intervention) -> None:
        """Pause or crash a role."""
        index = self.record("fault", node.name, detail=hit)
        node.status = PAUSED if hit.kind == "pause" else DOWN
        node.back_at = None if hit.amount is None else self.now + hit.amount
        if node.back_at is not None:
            self.order += 2
            self.schedule(node.back_at, STARTS + self.order, ("back", node.name, index))

    def _wipe(self, node: Node) -> None:
        if isinstance(node.role, Hosted):
            node.role.release()
        node.forget(self.reborn(node.name))
        self._as_system(node, lambda: self.network.abort_streams(node.name))

    def _as_system(self, node: Node, action: Callable[[], None]) -> None:
        """Send on behalf of a role that is down."""
        watched, node.watched, node.status = node.watched, False, UP
        action()
        node.watched, node.status = watched, DOWN

    def _come_back(self, node: Node, fault: int) -> None:
        crashed = self.log[fault][6].kind == "crash"
        if node.back_at != self.now or crashed != (node.status == DOWN):
            return None  # A crash overtook this pause.
        node.status, node.back_at, self.cause = UP, None, fault
        if crashed:
            return self._start(node, "restart")
        self.record("resume", node.name)
        backlog, node.backlog = node.backlog, []
        for position, (what, cause, *rest) in enumerate(backlog):
            if node.status == PAUSED:
                node.backlog += backlog[position:]
            if node.status == PAUSED or self.ended:
                return None
            self.cause = cause
            if what == "receive":
                self.deliver(node.name, rest[0], rest[1], cause, rest[2])
            elif what == "timer":
                self._fire(node.name, rest[0], rest[1], cause)
            elif what == "start":
                self._start(node, rest[0])
            elif node.status == UP:
                node.replay(*rest)
                if node.status == DOWN:
                    self._wipe(node)

    # Bookkeeping

    def record(
        self, kind: str, role: str | None, peer: Any = None, body: Any = None, detail: Any = None
    ) -> int:
        self.log.append((kind, self.now, role, peer, body, self.cause, detail))
        return len(self.log) - 1

    def count(self, key: tuple[Any, ...]) -> int:
        nth = self.counts[key] = self.counts.get(key, 0) + 1
        return nth

    def live_agenda(self) -> list[Entry]:
        """The agenda without dead timers, and without interventions that are yet to apply."""
        return [entry for entry in self.clock.agenda() if self._is_live(entry[2])]

    def _is_live(self, item: tuple[Any, ...]) -> bool:
        if item[0] == "timer":
            timer = self.nodes[item[1]].timers.get(item[2])
            return timer is not None and timer[1] == item[3]
        return bool(item[0] != "fault")

    def is_crowded(self, role: str) -> bool:
        """Whether a process has another wake-up on this tick."""
        node = self.nodes[role]
        return is_process(node.role) and (
            any(due == self.now for due, _ in node.timers.values())
            or any(
                tick == self.now and due.item[0] in ("message", "late") and due.item[1][2] == role
                for tick, _, _, due in self.queue
            )
        )

    def unsettled(self) -> bool:
        """Whether a fault is still in effect."""
        return (
            any(node.back_at is not None for node in self.nodes.values())
            or any(due.item[0] == "late" for *_, due in self.queue)
            or any(cut[3] > (self.plan.stop or FOREVER) for cut in self.network.cuts)
        )

    def disk(self, role: str) -> dict[Any, Any]:
        return dict(Disk(self.nodes[role].durable, lambda *_: None))
