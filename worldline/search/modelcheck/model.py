"""An abstract state: the kernel over cached hosts, with a summary in place of its log."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Self

from worldline.api import trace
from worldline.hosts.cached import CITATIONS, CachedHost
from worldline.hosts.names import Uncached
from worldline.kernel import keys
from worldline.kernel.agenda import FRESH, Message
from worldline.kernel.context import LATEST, RECEIPTS
from worldline.kernel.kernel import Kernel
from worldline.model.events import WORLD, Receipt, Record
from worldline.model.faults import KINDS
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import BEFORE_START, FOREVER, Site, TickTarget, site_at
from worldline.search.modelcheck.rules import SECRETS, Rules, Untracked, latest_of, own_receipts_of
from worldline.search.space import Usage

MAX_WORK_IN_TICK = 10_000


class Model(Kernel):
    __slots__ = ("may_run", "opening", "past", "room", "rules", "sites", "tick_order", "usage")

    hosts: dict[str, CachedHost]  # type: ignore[assignment]

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules.plan)
        cache = rules.cache
        self.hosts = {name: cache.host(memory, {}, None) for name, memory in cache.declared.items()}
        self.rules = rules
        self.past = dict.fromkeys(rules.tracked, 0)  # It is replaced, and never changed in place.
        self.opening = True  # Faults have yet to strike at the start of this tick.
        self.tick_order = self.order  # As this tick began.
        self.usage: Usage = ()
        self.room = rules.space.open_faults(())
        self.may_run = True
        self.sites: list[tuple[Site, list[int]]] = []  # Of this step, since its last intervention.

    def fork(self) -> Self:
        other = self.copy(self.hosts.copy())  # type: ignore[arg-type]
        other.rules, other.past, other.opening = self.rules, self.past, self.opening
        other.tick_order, other.usage, other.room = self.tick_order, self.usage, self.room
        other.may_run, other.sites = True, []
        return other

    @property
    def schedule_so_far(self) -> Schedule:
        return (*self.rules.picks, *[hit for hit, _ in self.applied])

    def key(self) -> bytes:
        """All that the future depends on, and as much of the past as anyone reads."""
        rules = self.rules
        parts = keys.key(self, rules.names)
        # The work done in this tick keeps a loop that takes no time from merging with itself.
        parts += (rules.number, self.opening, self.order - self.tick_order, *self.past.values())
        parts += [host.number for host in self.hosts.values()]
        return hashlib.blake2b(rules.pack(parts), digest_size=16).digest()

    def view(self) -> Any:
        """All that the invariants read of the finished world. None if it is no world."""
        rules = self.rules
        if self.ended is not None:  # Only the world itself can say what this comes to.
            return repr(self.schedule_so_far)
        if self.parked:
            return None
        return (
            rules.number,
            rules.waits_to_settle and self.unsettled(),
            *[self.past[name] for name in rules.viewed],
            *map(self.is_down, rules.lives_read),
            *[
                (
                    self.hosts[role].memory.number,
                    keys.disk_key(self.disks.get(role, {}), rules.names),
                )
                for role in rules.states_read
            ],
        )

    # Stepping, with the sites of each step listed

    def listen(self) -> None:
        rules = self.rules
        if rules.matcher.wanted:
            self.chooser, self.watched = self._visit, frozenset[str]().union(*rules.struck_after)
        elif self.room:
            self.chooser, self.watched = self._visit, rules.reach_of(self.room)[0]
        else:
            self.chooser, self.watched = None, frozenset()

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        space = self.rules.space
        if self.rules.matcher.wanted:
            self.rules.matcher.visit(site, hit)
        if hit is not None:
            self.usage = space.charge(self.usage, hit, site)
            self.room = space.open_faults(self.usage)
            self.sites.clear()
        elif faults := [index for index in self.room if space.faults[index].covers(site)]:
            self.sites.append((site, faults))
        return hit

    def is_ready(self) -> bool:
        """Move on to the next step. False if the world is over."""
        if self.ended is not None:
            return False
        if self.due or self.opening:
            return True
        rules, now = self.rules, self.now
        if (work := (self.order - self.tick_order) // 2) > rules.busiest.get(now, 0):
            rules.note_work(now, work)
        struck = FOREVER
        for window in rules.reach_of(self.room)[1] if self.room else ():
            if now + 1 < window.stop:
                struck = min(struck, max(now + 1, window.start))
        if struck != FOREVER:
            self.stop_at(struck)
        if not self.open_tick(self.constants.last):
            return False
        self.opening, self.tick_order = self.now == struck, self.order
        return True

    def may_branch(self) -> bool:
        """Whether a fault might find a site in the next step."""
        if not self.room:
            return False
        if self.opening or self.watched:
            return True
        return type(first := self.due[0]) is Message and first.stage == FRESH

    def take_step(self, hits: Schedule = ()) -> None:
        if hits:
            self.arm(hits)
        if self.opening:
            self.opening = False
            for _ in hits if self.now != BEFORE_START else ():
                self.step()
            self._list_opening(hits[-1].target if hits else None)
        else:
            self.step()
        if self.order - self.tick_order > 2 * MAX_WORK_IN_TICK:
            raise Uncached("too much happens in one tick")
        if hits:
            if self.armed and self.ended is None:
                raise Uncached("a fault did not strike where it was offered")
            self.listen()
        self.catch_up()

    def _list_opening(self, after: Any) -> None:
        space, now = self.rules.space, self.now
        if now == BEFORE_START:
            targets = [site.target for site in space.clocks]
            for site in space.clocks[targets.index(after) + 1 if after else 0 :]:
                self._visit(site, None)
            return
        for (kind, who), indexes in self.rules.spots:
            faults = [i for i in indexes if i in self.room and now in space.windows[i]]
            if faults and KINDS[kind].opens_at(self, who) <= now:
                if (target := TickTarget(now, kind, who)) > (after or ()):
                    self.sites.append((site_at(target, now), faults))

    # The past

    def catch_up(self) -> None:
        """Fold the log into `past`, and empty it."""
        log, rules = self.log, self.rules
        if self.decided or self.facts or rules.on_receipt:
            for record in log:
                if record.kind == "receive":
                    if record.role in rules.on_receipt:
                        self._received(record)
                elif record.kind == "decide":
                    self._decided(record)
                elif record.kind == "truth" and trace.TRUTH in self.past:
                    self._add(
                        trace.TRUTH, record.tick, record.role, rules.names.of_value(record.body)
                    )
            self.decided.clear()
            self.facts.clear()
        log.clear()

    def _add(self, name: str, *item: Any) -> None:
        self.past = {**self.past, name: self.rules.chain(self.past[name], item)}

    def _received(self, record: Record) -> None:
        rules, role = self.rules, record.role
        judged, own, latest = rules.on_receipt[role]
        body = rules.names.of_value(record.body)
        if judged:
            self._add(judged, body, record.peer, record.detail, record.tick)
        if own:
            self._add(own, body, record.peer, record.detail, record.tick + self.skews.get(role, 0))
        if latest:
            self.past = {**self.past, latest: rules.with_latest(self.past[latest], body)}
        if rules.plan.secrets and rules.reveals(role, body):
            self._add(SECRETS)

    def _decided(self, record: Record) -> None:
        rules = self.rules
        if trace.DECISIONS in self.past:
            body = rules.names.of_value(record.body)
            self._add(trace.DECISIONS, record.role, body, rules.times_read and record.tick)
        if cited := record.detail.cited:
            self._add(trace.receipts_of(record.role), rules.names.of_value(cited))

    def recalled(self, role: str, reads: int) -> Any:
        latest = reads & LATEST and self.past[latest_of(role)]
        return latest, reads & RECEIPTS and self.past[own_receipts_of(role)]

    def receipts(self, role: str) -> Sequence[Receipt]:
        """As much of them as is kept. A handler that needs more is found out by `require`."""
        values, items = self.rules.names.values, self.rules.items
        if (own := self.past.get(own_receipts_of(role))) is not None:
            return [
                Receipt(values[body], peer or WORLD, *times) for body, peer, *times in items(own)
            ]
        return [
            Receipt(values[body], WORLD, 0, 0) for body in items(self.past.get(latest_of(role), 0))
        ]

    def require(self, role: str, reads: int) -> None:
        parts = {LATEST: latest_of, RECEIPTS: own_receipts_of, CITATIONS: trace.receipts_of}
        for flag, part in parts.items():
            if reads & flag and part(role) not in self.past:
                raise Untracked(part(role))

    def forget(self, role: str) -> None:
        self.catch_up()
        lost = [name for name in (latest_of(role), own_receipts_of(role)) if name in self.past]
        if lost:
            self.past = self.past | dict.fromkeys(lost, 0)
