"""An abstract state: the kernel over cached hosts, with a summary in place of its log."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import reduce
from heapq import heapify
from operator import itemgetter
from typing import Any, Self

from worldline.api import trace
from worldline.hosts.cached import CITATIONS, CachedHost
from worldline.hosts.names import Uncached
from worldline.kernel import keys
from worldline.kernel.agenda import Message, named
from worldline.kernel.context import CHOICES, LATEST, RECEIPTS, Stream, seeded
from worldline.kernel.kernel import Kernel
from worldline.kernel.network import target_of
from worldline.kernel.state import NOTHING
from worldline.model.events import WORLD, Receipt, Record
from worldline.model.faults import KINDS
from worldline.model.interventions import Applied, Intervention, Schedule
from worldline.model.targets import BEFORE_START, FOREVER, Site
from worldline.search.modelcheck.rules import (
    CHOOSES,
    ORDER,
    SECRETS,
    Rules,
    Untracked,
    latest_of,
    own_receipts_of,
)
from worldline.search.modelcheck.ties import interleavings
from worldline.search.space import Usage

MAX_WORK_IN_TICK = 10_000
MAX_INTERLEAVINGS = 64  # Of one world's tied decisions.


class Model(Kernel):
    __slots__ = (
        "loose", "may_run", "opening", "past", "reach", "room", "rules", "sites", "tick_order",
        "tied", "ties", "usage",
    )  # fmt: skip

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
        self.may_run, self.reach = True, 0
        # By rank, each message that may yet come later: its intervention, and its last tick.
        self.loose: dict[int, tuple[int, int]] = {}
        # Where turns are unordered: this tick's decisions, and a link to those of earlier ticks.
        self.tied: tuple[Any, ...] = ()
        self.ties = 0
        self.sites: list[tuple[Site, list[int]]] = []  # Of this step, since its last intervention.

    def fork(self) -> Self:
        other = self.copy(self.hosts.copy())  # type: ignore[arg-type]
        other.rules, other.past, other.opening = self.rules, self.past, self.opening
        other.tick_order, other.usage, other.room = self.tick_order, self.usage, self.room
        other.may_run, other.sites, other.reach = True, [], 0
        other.loose, other.tied, other.ties = self.loose, self.tied, self.ties
        return other

    @property
    def schedule_so_far(self) -> Schedule:
        return (*self.rules.picks, *[hit for hit, _ in self.applied])

    def key(self) -> bytes:
        """All that the future depends on, and as much of the past as anyone reads."""
        rules = self.rules
        if rules.symmetry is not None:
            renaming, hosts = rules.symmetry.canonical(self, self.hosts)
            parts = keys.key(self, rules.names, self.loose, renaming)
        else:
            hosts = [host.number for host in self.hosts.values()]
            parts = keys.key(self, rules.names, self.loose, rules.same_names)
        past: dict[str, Any] = self.past
        if self.ties or self.tied:
            past = past | {trace.DECISIONS: (self.ties, self.tied)}
        # The work done in this tick keeps a loop that takes no time from merging with itself.
        parts += (rules.number, self.opening, self.order - self.tick_order, *past.values(), hosts)
        return hashlib.blake2b(rules.pack(parts), digest_size=16).digest()

    def view(self, decisions: int | None = None) -> Any:
        """All that the invariants read of the finished world. None if it is no world."""
        rules = self.rules
        if self.ended is not None:  # Only the world itself can say what this comes to.
            return repr(self.schedule_so_far)
        if self.parked:
            return None
        past = self.past if decisions is None else self.past | {trace.DECISIONS: decisions}
        return (
            rules.number,
            rules.waits_to_settle and self.unsettled(),
            *[past[name] for name in rules.viewed],
            *map(self.is_down, rules.lives_read),
            *[
                (
                    self.hosts[role].memory.number,
                    keys.disk_key(self.disks.get(role, {}), rules.names),
                )
                for role in rules.states_read
            ],
        )

    def views(self) -> list[tuple[Any, tuple[str, ...]]]:
        """Its view; and where turns are unordered, that of each other order of tied decisions.

        Each comes with the roles in the order that they decide, or with nothing for its own.
        """
        rules, view = self.rules, self.view()
        if not self.ties or type(view) is not tuple:
            return [(view, ())]
        if self.ties not in rules.ties:
            orders = interleavings(rules.items(self.ties), MAX_INTERLEAVINGS + 1)
            if len(orders) > MAX_INTERLEAVINGS:
                raise Untracked(ORDER)
            rules.ties[self.ties] = [
                (reduce(rules.chain, order, 0), tuple([decision[0] for decision in order]))
                for order in orders
            ]
        others = (pair for pair in rules.ties[self.ties] if pair[0] != self.past[trace.DECISIONS])
        return [(view, ()), *[(self.view(link), order) for link, order in others]]

    # What the kernel leaves to its hosts

    def verdicts(self, live: list[str]) -> list[Any]:
        return self.rules.cache.verdicts(self.guards, {n: self.hosts[n].memory for n in live})

    def reseed(self, role: str, seed: int) -> None:
        host, stream = self.hosts[role], Stream(seeded(role, seed)).getstate()
        self.hosts[role] = self.rules.cache.host(host.memory, host.stored, stream)

    # A delay as an interval. The message is put off by one tick, and then by one more or not.

    def postpone(self, message: Message, tick: int) -> None:
        super().postpone(message, tick)
        self._loosen(message.rank)

    def repeat(self, message: Message, tick: int) -> None:
        super().repeat(message, tick)
        self._loosen(message.rank + 1)

    def _loosen(self, rank: int) -> None:
        last, self.reach = min(self.ending(self.now + self.reach), self.constants.last + 1), 0
        if last > self.now + 1:
            self.loose = self.loose | {rank: (len(self.applied) - 1, last)}

    def settle(self) -> Self | None:
        """Let a loose message of this tick arrive. Gives the state in which it waits instead."""
        message = min([entry for entry in self.due if entry[0] in self.loose], default=None)
        if message is None:
            return None
        other, (index, last) = self.fork(), self.loose[message.rank]
        self.loose = {rank: rest for rank, rest in self.loose.items() if rank != message.rank}
        if last == self.now + 1:
            other.loose = self.loose
        other.due[:] = [entry for entry in other.due if entry is not message]
        heapify(other.due)
        other.schedule(message._replace(due=self.now + 1))
        hit, site = other.applied[index]
        other.applied[index] = Applied(hit._replace(amount=hit.amount + 1), site)
        return other

    # Stepping, with the sites of each step listed

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        space = self.rules.space
        if self.rules.matcher.wanted:
            self.rules.matcher.visit(site, hit)
        if hit is not None:
            self.usage = space.charge(self.usage, hit, site)
            self.room = space.open_faults(self.usage)
            self.reach = self.rules.reach(site, hit.kind)
            self.sites.clear()
        elif (faults := [i for i in self.room if space.faults[i].covers(site)]) or site.variants:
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
        if self.tied:
            self._close_tie()
        struck = FOREVER
        for window in rules.reach_of(self.room)[1] if self.room else ():
            if now + 1 < window.stop:
                struck = min(struck, max(now + 1, window.start))
        if struck != FOREVER:
            self.entries_at(struck)
        if not self.open_tick(self.constants.last):
            return False
        self.opening, self.tick_order = self.now == struck, self.order
        return True

    def is_quiet(self) -> bool:
        """Whether no fault can find a site in what is left of this tick."""
        rules = self.rules
        if rules.matcher.wanted or rules.chooses or self.raced or self.loose:
            return False
        if self.now < rules.quiet_from(self.room):
            return False
        return not (self.opening and self.may_branch())

    def finish_tick(self) -> int:
        """Gives the number of steps that it took."""
        self.opening, before = False, self.steps
        self.step_limit = min(self.step_limit, before + MAX_WORK_IN_TICK)
        self.step(whole_tick=True)
        self._end_step()
        return self.steps - before

    def may_branch(self) -> bool:
        """False if no fault can find a site in the next step."""
        if not self.opening and (self.rules.chooses or (self.raced and self._has_rivals())):
            return True
        if not self.room:
            return False
        if self.opening:
            return self.now == BEFORE_START or bool(self._tick_sites(()))
        if self.now >= self.rules.quiet_from(self.room):
            return False
        if self.rules.reach_of(self.room)[0]:
            return True
        if type(first := self.due[0]) is not tuple:  # Only a message that no fault has touched is.
            return False
        message = named(first)
        site, faults = self.site_of(message, target_of(message)), self.rules.space.faults
        for index in self.room:  # noqa: SIM110  A generator would double the cost.
            if faults[index].covers(site):
                return True
        return False

    def _has_rivals(self) -> bool:
        if len(self.due) < 2:
            return False
        role, *others = map(self.recipient, self.due)
        return role in self.raced and role in others

    def take_step(self, hits: Schedule = (), listing: bool = True) -> None:
        """With `listing`, it notes in `sites` where one more fault could have struck."""
        rules = self.rules
        if rules.matcher.wanted:
            self.chooser, self.watched = self._visit, rules.ever_struck_after
        elif listing:
            self.chooser, self.watched = self._visit, rules.reach_of(self.room)[0]
        if hits:
            self.arm(hits)
        if self.opening:
            self.opening = False
            for _ in hits if self.now != BEFORE_START else ():
                self.step()
            if listing:
                self._list_opening(hits[-1].target if hits else ())
        else:
            self.step()
        self.chooser, self.watched = None, NOTHING
        self._end_step()

    def _end_step(self) -> None:
        if self.order - self.tick_order > 2 * MAX_WORK_IN_TICK:
            raise Uncached("too much happens in one tick")
        if self.armed and self.ended is None:
            raise Uncached("a fault did not strike where it was offered")
        self.catch_up()

    def _list_opening(self, after: Any) -> None:
        if self.now != BEFORE_START:
            self.sites += self._tick_sites(after)
            return
        clocks = self.rules.space.clocks
        for site in clocks[[site.target for site in clocks].index(after) + 1 if after else 0 :]:
            self._visit(site, None)

    def _tick_sites(self, after: Any) -> list[tuple[Site, list[int]]]:
        return [
            (site, faults)
            for site, faults in self.rules.tick_sites(self.now, self.room)
            if site.target > after
            and KINDS[site.target.kind].opens_at(self, site.target.who) <= self.now
        ]

    # The past

    def catch_up(self) -> None:
        """Fold the log into `past`, and empty it."""
        log, rules = self.log, self.rules
        if self.decided or self.facts or rules.on_receipt:
            for fields in log.fields():
                kind, _, role, _, _, _, _ = fields
                if kind == "receive":
                    if role in rules.on_receipt:
                        self._received(Record(*fields))
                elif kind == "decide":
                    self._decided(Record(*fields))
                elif kind == "truth" and trace.TRUTH in self.past:
                    record = Record(*fields)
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
            self._add(own, body, record.peer, record.detail, self.clock_of(role, record.tick))
        if latest:
            self.past = {**self.past, latest: rules.with_latest(self.past[latest], body)}
        if rules.plan.secrets and rules.reveals(role, body):
            self._add(SECRETS)

    def _decided(self, record: Record) -> None:
        rules = self.rules
        if trace.DECISIONS in self.past:
            body = rules.names.of_value(record.body)
            decision = (record.role, body, rules.times_read and record.tick)
            self._add(trace.DECISIONS, *decision)
            if rules.is_unordered:
                self.tied = tuple(sorted((*self.tied, decision), key=itemgetter(0)))
        if cited := record.detail.cited:
            self._add(trace.receipts_of(record.role), rules.names.of_value(cited))

    def _close_tie(self) -> None:
        tied, self.tied = self.tied, ()
        for group in [tied] if tied[0][0] != tied[-1][0] else zip(tied):
            self.ties = self.rules.chain(self.ties, group)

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
        if reads & CHOICES and not self.rules.chooses:
            raise Untracked(CHOOSES)
        parts = {LATEST: latest_of, RECEIPTS: own_receipts_of, CITATIONS: trace.receipts_of}
        for flag, part in parts.items():
            if reads & flag and part(role) not in self.past:
                raise Untracked(part(role))

    def forget(self, role: str) -> None:
        self.catch_up()
        lost = [name for name in (latest_of(role), own_receipts_of(role)) if name in self.past]
        if lost:
            self.past = self.past | dict.fromkeys(lost, 0)
