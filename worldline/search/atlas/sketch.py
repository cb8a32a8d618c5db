"""A world as the atlas predicts it: the kernel's rules, with habits in place of the roles.

It runs none of the user's code and keeps no log, so it is small enough to copy and to compare
at every step. Each watched world is replayed through it, and must agree with it call by call.
"""

from __future__ import annotations

import bisect
import hashlib
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from worldline.model.interventions import BEFORE_START, Intervention, Schedule, Target
from worldline.search.atlas.habits import Astray, DiskState, Unseen, written
from worldline.search.atlas.rules import DECIDED, TRUE, Rules
from worldline.search.space import Usage
from worldline.sim.kernel import FOREVER
from worldline.sim.node import DOWN, PAUSED

MAX_AGENDA = 1_000
MAX_WORK_IN_TICK = 10_000

# In place of a tick: waiting to be overtaken, or for earlier messages on an ordered link.
_PARKED, _EARLY = FOREVER + 1, FOREVER + 2
_FRESH, _LATE, _COPY = range(3)
# stage, sender, recipient, body, the faults that cover it, when it left, whether it is ordered
Message = tuple[int, str, str, bytes, int, int, bool]
_first = itemgetter(0)


class Sketch:
    __slots__ = (
        "armed", "away", "backlogs", "counts", "cuts", "durable", "fact", "history", "messages",
        "now", "opening", "rest", "revoked", "room", "rules", "schedule", "sites", "skews",
        "starts", "states", "targets", "ticks", "timers", "usage", "whens", "work",
    )  # fmt: skip

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.now, self.fact = BEFORE_START, 0
        self.opening = True  # Faults have yet to strike at the start of this tick.
        self.work = 0  # What it has scheduled in this tick. With this, no state follows itself.
        self.states = {role: rules.habits.declared(role) for role in rules.plan.roles}
        # Each of these three is in the order of sending, which a delay does not change.
        self.whens: list[int] = []
        self.messages: list[Message] = []
        self.targets: list[Target | None] = []
        self.timers: list[tuple[int, str, str]] = []
        self.counts: dict[Any, int] = {}
        # The rest is replaced, and never changed in place, so copies share it.
        self.starts: tuple[tuple[int, str, int], ...] = tuple((0, r, 0) for r in rules.plan.roles)
        self.revoked: tuple[tuple[str, bytes], ...] = ()
        self.cuts: tuple[tuple[str, Any, int], ...] = ()
        self.away: dict[str, tuple[int, int | None]] = {}  # status, and when it ends
        self.backlogs: dict[str, tuple[Any, ...]] = {}
        self.rest: tuple[Any, ...] = ()  # Of the backlog that is being worked off.
        self.durable: dict[str, DiskState] = {}
        self.skews: dict[str, int] = {}
        self.history: dict[Any, Any] = dict.fromkeys(rules.histories, 0)
        self.schedule: Schedule = rules.picks
        self.ticks: tuple[int, ...] = (BEFORE_START,) * len(rules.picks)
        self.usage: Usage = ()
        self.room = rules.space.open_mask(())  # The faults for which to list sites.
        self.armed: dict[Target, Intervention] = {}
        self.sites: list[tuple[Target, int]] = []  # Of this step, since its last intervention.

    def fork(self, hits: Iterable[Intervention] = ()) -> Sketch:
        other = Sketch.__new__(Sketch)
        other.rules, other.now, other.fact = self.rules, self.now, self.fact
        other.opening, other.work, other.starts = self.opening, self.work, self.starts
        other.states, other.counts = self.states.copy(), self.counts.copy()
        other.whens, other.messages = self.whens[:], self.messages[:]
        other.targets, other.timers = self.targets[:], self.timers[:]
        other.revoked, other.cuts, other.away = self.revoked, self.cuts, self.away
        other.backlogs, other.durable, other.skews = self.backlogs, self.durable, self.skews
        other.history, other.schedule, other.ticks = self.history, self.schedule, self.ticks
        other.usage, other.room, other.rest, other.sites = self.usage, self.room, (), []
        other.armed = {hit.target: hit for hit in hits}
        return other

    def may_branch(self) -> bool:
        """Whether a fault might find a site in the next step."""
        room, rules = self.room, self.rules
        return bool(room) and bool(
            self.opening or room & rules.halting or (room & ~rules.timed and self.now in self.whens)
        )

    def key(self) -> bytes:
        """All that the future depends on, and as much of the past as anyone reads."""
        parts = (
            self.rules.number, self.now, self.fact, self.opening, self.work,
            *self.states.values(), *self.history.values(), self.whens, self.messages,
            self.timers, self.starts, self.revoked, self.cuts, self.skews,
            self.away and sorted(self.away.items()),
            self.backlogs and sorted(self.backlogs.items()),
            self.away and sorted(self.durable.items()),
        )  # fmt: skip
        return hashlib.blake2b(self.rules.pack(parts), digest_size=16).digest()

    def view(self) -> Any:
        """All that the invariants read of the finished world. None if it is no world."""
        if _PARKED in self.whens:
            return None
        rules, away = self.rules, self.away
        unsettled = rules.waits_to_settle and (
            any(back is not None for _, back in away.values())
            or any(
                m[0] == _LATE and when < _PARKED
                for m, when in zip(self.messages, self.whens, strict=True)
            )
            or any(cut[2] > (rules.plan.stop or FOREVER) for cut in self.cuts)
        )
        return (
            rules.number,
            unsettled,
            *[self.history[name] for name in rules.histories_read],
            *[role in away and away[role][0] == DOWN for role in rules.lives_read],
            *[
                (rules.habits.memory(self.states[role]), self.durable.get(role, ()))
                for role in rules.states_read
            ],
        )

    # The loop

    def step(self) -> bool:
        """Take one step, in the order of `sim/clock.py`. False if the world is over."""
        now, facts = self.now, self.rules.facts
        if self.opening:
            self._open_tick()
        elif self.starts and self.starts[0][0] == now:
            (_, role, after), self.starts = self.starts[0], self.starts[1:]
            self._come_back(role, after) if after else self._start(role, "start")
        elif self.revoked:
            fact, self.revoked = self.revoked[0], self.revoked[1:]
            self._fact(*fact)
        elif facts[self.fact][0] == now:
            self.fact += 1
            self._fact(*facts[self.fact - 1][1:])
        elif now in self.whens:
            self._fall_due(self.whens.index(now))
        elif self.timers and self.timers[0][0] == now:
            self._fire(*self.timers.pop(0)[1:])
        else:
            return self._next_tick()
        return True

    def _next_tick(self) -> bool:
        rules = self.rules
        if self.work > rules.busiest.get(self.now, 0):
            rules.note_work(self.now, self.work)
        tick = min(self.whens, default=FOREVER)
        for agenda in (self.timers, self.starts):
            if agenda and agenda[0][0] < tick:
                tick = agenda[0][0]
        tick = min(tick, rules.facts[self.fact][0])
        struck = FOREVER
        if self.room & rules.timed:
            struck = rules.next_open_tick(self.room, self.now)
        elif self.armed and rules.timed:
            ticks = (target[1] for target in self.armed if target[0] == "tick")
            struck = min((t for t in ticks if t > self.now), default=FOREVER)
        if min(tick, struck) > rules.last:
            return False
        self.now, self.work, self.opening = min(tick, struck), 0, struck <= tick
        if self.cuts:
            self.cuts = tuple(cut for cut in self.cuts if cut[2] > self.now)
        return True

    def _later(self, ticks: int) -> int:
        """All ticks past the stop are alike."""
        self.work += 1
        if self.work > MAX_WORK_IN_TICK or len(self.whens) > MAX_AGENDA:
            raise Astray("too much happens at once")
        return min(self.now + ticks, self.rules.last + 1)

    def _remember(self, name: Any, *item: Any) -> None:
        self.history = {**self.history, name: self.rules.chain(self.history[name], item)}

    # Calling handlers

    def _call(self, role: str, stimulus: Any) -> None:
        history, skew = self.history, self.skews.get(role, 0)
        latest, receipts = self.rules.memories[role]
        situation = (self.now + skew, history.get(latest), (history.get(receipts), skew))
        self.states[role], actions = self.rules.habits.react(
            self.states[role], stimulus, self.now, situation
        )
        for action in actions:
            if role in self.away:
                self._defer(role, action)
            else:
                self._act(role, action)
        if role in self.away and self.away[role][0] == DOWN:
            self._wipe(role)

    def _defer(self, role: str, *entries: Any) -> None:
        if self.away[role][0] == PAUSED:
            self.backlogs = {**self.backlogs, role: (*self.backlogs.get(role, ()), *entries)}

    def _start(self, role: str, kind: str) -> None:
        if role in self.away:
            self._defer(role, ("start", kind))
        else:
            self._call(role, (kind, None))

    def _fire(self, role: str, name: str) -> None:
        if role in self.away:
            self._defer(role, ("timer", name))
        else:
            self._call(role, ("timer", name))

    def _fact(self, role: str | None, body: bytes) -> None:
        if TRUE in self.history:
            self._remember(TRUE, self.now, role, body)
        if role is not None:
            self._deliver(role, None, body, self.now)

    def _deliver(self, role: str, sender: str | None, body: bytes, sent: int) -> None:
        latest, receipts = self.rules.memories[role]
        if role in self.away:
            return self._defer(role, ("receive", sender, body, receipts in self.history and sent))
        if receipts in self.history:
            self._remember(receipts, self.now, sender, body, sent)
        if latest in self.history:
            newest = self.rules.with_latest(self.history[latest], body)
            self.history = {**self.history, latest: newest}
        self._call(role, ("receive", sender, body))

    # What a handler does

    def _act(self, role: str, action: tuple[Any, ...]) -> None:
        kind, rules = action[0], self.rules
        if kind == "set" or kind == "cancel":
            self._cancel(role, action[1])
            if kind == "set" and (due := self._later(action[2])) <= rules.last:
                bisect.insort(self.timers, (due, role, action[1]), key=_first)
            return
        _, address, first, second = action
        nth = 0
        if self.room or self.armed:
            nth = self.counts[address] = self.counts.get(address, 0) + 1
        if kind == "send":
            self._send(address, first, second & rules.in_time(self.now) if nth else 0, nth)
        elif kind == "disk":
            self.durable = {
                **self.durable,
                role: written(self.durable.get(role, ()), first, second),
            }
        else:
            if DECIDED in self.history:
                self._remember(DECIDED, role, first, rules.times_read and self.now)
            if second:
                self._remember(rules.memories[role][1], second)
        if nth and rules.halting:
            output, covering = rules.output(address)
            if hit := self._strike((*output, nth), covering & rules.in_time(self.now)):
                self._halt(role, hit)

    def _send(self, address: Target, body: bytes, covering: int, nth: int) -> None:
        rules, link = self.rules, address[1:3]
        due, ordered = self._later(rules.plan.latency.get(link, 1)), link in rules.plan.ordered
        if due <= rules.last or ordered:
            sent = self.now if rules.memories[link[1]][1] in self.history else 0
            self.whens.append(due)
            self.messages.append((_FRESH, link[0], link[1], body, covering, sent, ordered))
            self.targets.append((*address, nth) if covering else None)

    def _cancel(self, role: str, name: str) -> None:
        for timer in self.timers:
            if timer[2] == name and timer[1] == role:
                return self.timers.remove(timer)
        if self.rest:
            self.rest = tuple(entry for entry in self.rest if entry != ("timer", name))

    # The network, as in `sim/network.py`

    def _fall_due(self, at: int) -> None:
        message, target = self.messages[at], self.targets[at]
        hit = self._strike(target, message[4]) if target else None
        if hit is None:
            return self._travel(at)
        kind, _, amount = hit
        body = message[3]
        if kind == "corrupt":
            body = self.rules.habits.corrupted.get((body, repr(amount)), b"")
            if not body:
                raise Unseen((message[3], repr(amount)))
        self.messages[at], self.targets[at] = (_FRESH, *message[1:3], body, 0, *message[5:]), None
        if kind == "drop":
            self._lose(at)
        elif kind == "delay":
            self._postpone(at, self._later(amount))
        elif kind == "reorder":
            self.whens[at] = _PARKED
        else:
            if kind == "duplicate" and (again := self._later(amount)) <= self.rules.last:
                self.whens.insert(at + 1, again)
                self.messages.insert(at + 1, (_COPY, *self.messages[at][1:]))
                self.targets.insert(at + 1, None)
            self._travel(at)

    def _postpone(self, at: int, tick: int) -> None:
        stage, sender, to, body, _, sent, ordered = self.messages[at]
        self.whens[at], self.targets[at] = tick, None
        if tick > self.rules.last:
            body = b""
        self.messages[at] = (stage or _LATE, sender, to, body, 0, sent, ordered)

    def _take(self, at: int) -> Message:
        del self.whens[at], self.targets[at]
        return self.messages.pop(at)

    def _travel(self, at: int) -> None:
        message = self.messages[at]
        if self.cuts:
            schema = self.rules.kinds[message[3]][0]
            across = [
                (kind, end)
                for kind, (links, schemas), end in self.cuts
                if message[1:3] in links and (not schemas or schema in schemas)
            ]
            if any(kind == "partition" for kind, _ in across):
                return self._lose(at)
            if across:
                return self._postpone(at, self._later(max(end for _, end in across) - self.now))
        if message[6]:
            self.whens[at] = _EARLY
            self._drain(message[2])
        else:
            self._arrive(at)

    def _lose(self, at: int) -> None:
        message = self._take(at)
        if message[6]:
            self._drain(message[2])

    def _drain(self, role: str) -> None:
        """Deliver from the head of a role's ordered links, up to a message that is on its way."""
        while True:
            feed = (at for at, m in enumerate(self.messages) if m[6] and m[2] == role)
            head = next(feed, None)
            if head is None or self.whens[head] != _EARLY:
                return
            self._arrive(head)

    def _arrive(self, at: int) -> None:
        stage, sender, to, body, _, sent, _ = self._take(at)
        self._deliver(to, sender, body, sent)
        if stage != _COPY and _PARKED in self.whens:
            for earlier in range(at - 1, -1, -1):
                if self.whens[earlier] == _PARKED and self.messages[earlier][1:3] == (sender, to):
                    return self._arrive(earlier)

    # Faults

    def _strike(self, target: Target, covering: int) -> Intervention | None:
        hit = self.armed.pop(target, None) if self.armed else None
        usage = hit and self.rules.space.spend(self.usage, covering, hit)
        if hit is None or usage is None:
            if covering & self.room:
                self.sites.append((target, covering))
            return None
        self.schedule, self.ticks = (*self.schedule, hit), (*self.ticks, self.now)
        self.usage, self.room = usage, self.room and self.rules.space.open_mask(usage)
        self.sites.clear()
        return hit

    def _open_tick(self) -> None:
        self.opening = False
        rules, now = self.rules, self.now
        if now == BEFORE_START:
            for target, covering in rules.clocks:
                if hit := self._strike(target, covering):
                    self.skews = {**self.skews, target[1]: hit.amount}
            return
        in_time = rules.in_time(now)
        for kind, who, covering in rules.spots:
            if kind in ("pause", "crash") and who in self.away:
                if kind == "pause" or self.away[who][0] == DOWN:
                    continue
            hit = self._strike(("tick", now, kind, who), covering & in_time)
            if hit is None:
                continue
            if kind == "revoke":
                self._later(0)
                self.revoked += ((who[0], rules.revocations[who]),)
            elif kind in ("hold", "partition"):
                self.cuts += ((kind, who, self._later(hit.amount)),)
            else:
                self._halt(who, hit)
                if kind == "crash":
                    self._wipe(who)

    def _halt(self, role: str, hit: Intervention) -> None:
        status = PAUSED if hit.kind == "pause" else DOWN
        back = None if hit.amount is None else self._later(hit.amount)
        self.away = {**self.away, role: (status, back)}
        if back is not None and back <= self.rules.last:
            self.starts = tuple(sorted((*self.starts, (back, role, status)), key=_first))

    def _wipe(self, role: str) -> None:
        self.states[role] = self.rules.habits.reborn(self.states[role], self.durable.get(role, ()))
        self.timers = [timer for timer in self.timers if timer[1] != role]
        self.backlogs, self.rest = _without(self.backlogs, role), ()
        latest, receipts = self.rules.memories[role]
        if latest in self.history:
            self.history = {**self.history, latest: 0}
        if receipts in self.history:
            self._remember(receipts)

    def _come_back(self, role: str, status: int) -> None:
        if self.away.get(role) != (status, self.now):
            return None  # A crash overtook this pause.
        self.away = _without(self.away, role)
        if status == DOWN:
            return self._start(role, "restart")
        self.rest, self.backlogs = self.backlogs.get(role, ()), _without(self.backlogs, role)
        while self.rest and role not in self.away:
            entry, self.rest = self.rest[0], self.rest[1:]
            if entry[0] == "receive":
                self._deliver(role, *entry[1:])
            elif entry[0] in ("timer", "start"):
                (self._fire if entry[0] == "timer" else self._start)(role, entry[1])
            else:
                self._act(role, entry)
                if role in self.away and self.away[role][0] == DOWN:
                    self._wipe(role)
        if self.rest:
            self._defer(role, *self.rest)
            self.rest = ()


def _without(mapping: dict[str, Any], role: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != role}
