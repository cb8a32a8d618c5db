"""What the sketches of one plan share: its faults in quick form, its habits, and the footprint."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgpack

from worldline.api import trace
from worldline.api.faults import Revoke, Site
from worldline.model.interventions import Intervention, Target
from worldline.model.values import show, subject_of
from worldline.search.atlas.habits import Astray, Habits
from worldline.search.space import Space, mask_of
from worldline.search.tasks import LATEST, RECEIPTS, Calls
from worldline.sim.fingerprint import Opaque, exact_print
from worldline.sim.kernel import FOREVER
from worldline.sim.node import MAX_PENDING

DECIDED, TRUE = trace.DECISIONS, trace.TRUTH


def _latest_of(role: str) -> str:
    return f"latest of {role}"


def _own_receipts_of(role: str) -> str:
    return f"own receipts of {role}"


def footprint_of(calls: Calls) -> set[str]:
    """What of the past and of the end one world's invariants and roles read."""
    reads = set(calls.reads)
    for role, _, uses, actions, *_ in calls.calls:
        if uses & LATEST:
            reads.add(_latest_of(role))
        if uses & RECEIPTS or any(action[0] == "decide" and action[3] for action in actions):
            reads.add(_own_receipts_of(role))
    return reads


class Rules:
    def __init__(self, number: int, space: Space) -> None:
        plan = space.plan
        self.number, self.space, self.plan = number, space, plan
        self.picks = tuple(Intervention("choose", ("choice", n), v) for n, v in plan.chosen.items())
        self.pack = msgpack.Packer(unicode_errors="surrogatepass").pack
        self.habits = Habits()
        self.last = FOREVER - 1 if plan.stop is None else plan.stop
        self.waits_to_settle = any(check.mode == "eventually" for check in plan.invariants)
        self.memories = {role: (_latest_of(role), trace.receipts_of(role)) for role in plan.roles}
        self.kinds: dict[bytes, tuple[Any, ...]] = {}  # For each body, its schema and subject.
        facts = sorted(plan.facts, key=lambda fact: fact[0])
        self.facts = [(tick, role, self._name(body)) for tick, role, body in facts]
        self.facts.append((FOREVER, None, b""))
        self.revocations = {
            (fault.role, show(fault.body)): self._name(fault.body)
            for fault in reversed(plan.faults)
            if isinstance(fault, Revoke)
        }
        self.clocks = [(site.target, mask_of(space.covering(site))) for site in space.clocks]
        spots: dict[tuple[str, Any], int] = {}
        for index, fault in enumerate(plan.faults):
            for who in space.spots[index]:
                spots[fault.kind, who] = spots.get((fault.kind, who), 0) | 1 << index
        self.spots = [(*spot, covering) for spot, covering in sorted(spots.items())]
        self.timed = mask_of([index for index, whom in enumerate(space.spots) if whom])
        self.halting = mask_of(
            [
                index
                for index, fault in enumerate(plan.faults)
                if fault.kind in ("pause", "crash") and getattr(fault, "mid_handler", True)
            ]
        )
        self._breadths = [len(fault.amounts()) for fault in plan.faults]
        self.busiest: dict[int, int] = {}
        self._steps = len(plan.facts) + len(plan.roles)
        self._in_time: dict[int, int] = {}
        self._outputs: dict[Target, tuple[Target, int]] = {}
        self.chains: dict[Any, int] = {}
        self._latest: list[tuple[bytes, ...]] = [()]
        self._latest_numbers: dict[tuple[bytes, ...], int] = {(): 0}

    def _name(self, body: Any) -> bytes:
        try:
            name = exact_print(body)
        except Opaque:
            raise Astray("a fact is too large to compare") from None
        self.kinds[name] = (type(body).__name__, subject_of(body))
        return name

    def read(self, footprint: Collection[str]) -> None:
        """Say what sketches must keep of the past, and what a view holds."""
        roles = self.plan.roles
        self.times_read = trace.DECISION_TIMES in footprint
        self.lives_read = [role for role in roles if trace.life_of(role) in footprint]
        self.states_read = [role for role in roles if trace.state_of(role) in footprint]
        pasts = (DECIDED, TRUE, *map(trace.receipts_of, roles))
        self.histories_read = [name for name in pasts if name in footprint]
        self.histories = [
            *self.histories_read,
            *(_latest_of(role) for role in roles if _latest_of(role) in footprint),
            *(trace.receipts_of(role) for role in roles if _own_receipts_of(role) in footprint),
        ]

    def meet(self, calls: Calls) -> None:
        """Note the bodies of a world that has run."""
        for _, _, _, actions, *_ in calls.calls:
            for action in actions:
                if action[0] == "send":
                    self.kinds[action[2]] = action[1][3:]
        for body, amount, changed, *kind in calls.corrupted:
            self.habits.corrupted[body, repr(amount)] = changed
            self.kinds[changed] = tuple(kind)

    def chain(self, before: int, item: Any) -> int:
        """Equal histories get equal numbers."""
        return self.chains.setdefault((before, item), len(self.chains) + 1)

    def with_latest(self, before: int, body: bytes) -> int:
        """`ctx.latest` sees only the last body of each kind, and their order."""
        kinds = self.kinds
        bodies = (*(other for other in self._latest[before] if kinds[other] != kinds[body]), body)
        number = self._latest_numbers.setdefault(bodies, len(self._latest))
        if number == len(self._latest):
            self._latest.append(bodies)
        return number

    def breadth(self, faults: int) -> int:
        """How many ways these faults have to strike one site."""
        return sum(size for index, size in enumerate(self._breadths) if faults >> index & 1)

    def in_time(self, tick: int) -> int:
        """The faults whose time filters let this tick through."""
        found = self._in_time.get(tick)
        if found is None:
            windows = enumerate(self.space.windows)
            found = self._in_time[tick] = mask_of([i for i, window in windows if tick in window])
        return found

    def next_open_tick(self, room: int, now: int) -> int:
        tick = FOREVER
        for index, window in enumerate(self.space.windows):
            if (room & self.timed) >> index & 1 and window and now + 1 < window.stop:
                tick = min(tick, max(now + 1, window.start))
        return tick

    def output(self, address: Target) -> tuple[Target, int]:
        """Where a pause or a crash would strike just after an action, and which could."""
        found = self._outputs.get(address)
        if found is None:
            output = address
            if address[0] == "message":
                output = ("output", address[1], "send", *address[2:])
            found = self._outputs[address] = (output, self.space.ever(Site((*output, 1), 0, 0)))
        return found

    def note_work(self, tick: int, work: int) -> None:
        """No world may come near a step limit, though it took the busiest way through each tick."""
        self._steps += work - self.busiest.get(tick, 0)
        self.busiest[tick] = work
        if self._steps >= min(self.plan.max_steps, MAX_PENDING):
            raise Astray("a world may meet the step limit")
