"""A state of the model checker: a kernel over cached hosts, with a summary in place of its log."""

from __future__ import annotations

import hashlib
from heapq import heapify
from typing import Any

from worldline.hosts.cached import CachedHost, RoleState
from worldline.hosts.value_numbers import Uncached
from worldline.kernel import keys
from worldline.kernel.delivery import site_of
from worldline.kernel.entries import Message, named
from worldline.kernel.injection import opens_at
from worldline.kernel.kernel import Kernel
from worldline.kernel.races import recipient
from worldline.model.interventions import Applied, Intervention, Schedule
from worldline.model.targets import BEFORE_START, FOREVER, Site
from worldline.search.modelcheck.rules import Rules
from worldline.search.modelcheck.summary import Summary
from worldline.search.space import Usage

MAX_WORK_IN_TICK = 10_000
_NOBODY = frozenset[str]()


class Model:
    __slots__ = (
        "hosts",
        "kernel",
        "longest_delay",
        "open_delays",
        "opening",
        "rules",
        "sites",
        "state",
        "summary",
        "tick_order",
        "usable_faults",
        "usage",
    )  # fmt: skip

    def __init__(self, rules: Rules, kernel: Kernel, summary: Summary, roles: dict[str, RoleState]):
        self.rules, self.kernel, self.state, self.summary = rules, kernel, kernel.state, summary
        recalling = rules.on_recall
        self.hosts = {n: CachedHost(n, own, summary, n in recalling) for n, own in roles.items()}
        self.state.hosts.update(self.hosts)
        self.opening = True  # Faults have yet to strike at the start of this tick.
        self.tick_order = self.state.agenda.order  # As this tick began.
        self.usage: Usage = ()
        self.usable_faults: tuple[int, ...] = ()  # The faults that could strike once more.
        self.longest_delay = (
            0  # How long the intervention that is being applied may put a message off.
        )
        # By rank, each message that may yet come later: its intervention, and its last tick.
        self.open_delays: dict[int, tuple[int, int]] = {}
        self.sites: list[tuple[Site, list[int]]] = []  # Of this step, since its last intervention.

    @classmethod
    def initial(cls, rules: Rules) -> Model:
        kernel, cache = Kernel.of(rules.plan), rules.cache
        kernel.state.checks = rules.checks
        summary = Summary(rules, kernel.state.history, dict.fromkeys(rules.tracked, 0))
        roles = {name: cache.state(memory, {}, None) for name, memory in cache.declared.items()}
        model = cls(rules, kernel, summary, roles)
        model.usable_faults = rules.space.open_faults(())
        return model

    def fork(self) -> Model:
        state, ours = self.state.copy(), self.summary
        summary = Summary(self.rules, state.history, ours.parts, ours.tied, ours.tied_at)
        other = Model(self.rules, Kernel(state), summary, self._role_states())
        other.opening, other.tick_order = self.opening, self.tick_order
        other.usage, other.usable_faults, other.open_delays = (
            self.usage,
            self.usable_faults,
            self.open_delays,
        )
        return other

    def _role_states(self) -> dict[str, RoleState]:
        return {name: host.state for name, host in self.hosts.items()}

    @property
    def now(self) -> int:
        return self.state.agenda.now

    @property
    def applied(self) -> list[Applied]:
        return self.state.injector.applied

    @property
    def schedule_so_far(self) -> Schedule:
        return (*self.rules.picks, *[hit for hit, _ in self.applied])

    def run(self, until: int = FOREVER) -> None:
        self.kernel.run(until)
        self.summary.catch_up()

    def key(self) -> bytes:
        """All that the future depends on, and as much of the past as anyone reads."""
        rules, state, summary = self.rules, self.state, self.summary
        if rules.symmetry is not None:
            renaming, roles = rules.symmetry.canonical(state, self._role_states())
            parts = keys.key(state, rules.numbers, self.open_delays, renaming)
        else:
            roles = [host.state.number for host in self.hosts.values()]
            parts = keys.key(state, rules.numbers, self.open_delays, rules.same_names)
        # The work done in this tick keeps a loop that takes no time from merging with itself.
        work = state.agenda.order - self.tick_order
        parts += (rules.number, self.opening, work, *summary.parts.values(), summary.tied, roles)
        return hashlib.blake2b(rules.pack(parts), digest_size=16).digest()

    def view(self) -> Any:
        """All that the invariants read of the finished world. None if it is no world."""
        self.summary.close_tie()
        rules, state, past = self.rules, self.state, self.summary.parts
        if state.ended is not None:  # Only the world itself can say what this comes to.
            return repr(self.schedule_so_far)
        if state.links.parked:
            return None
        return (
            rules.number,
            rules.waits_to_settle and self.kernel.is_unsettled(),
            *[past[name] for name in rules.viewed],
            *map(state.roles.is_down, rules.lives_read),
            *[
                (
                    self.hosts[role].state.memory.number,
                    keys.disk_key(state.roles.stored.get(role, {}), rules.numbers),
                )
                for role in rules.states_read
            ],
        )

    # A delay as an interval. The message is put off by one tick, and then by one more or not.

    def _leave_delay_open(self, rank: int) -> None:
        last = min(self.state.ending(self.now + self.longest_delay), self.state.constants.last + 1)
        self.longest_delay = 0
        if last > self.now + 1:
            self.open_delays = self.open_delays | {rank: (len(self.applied) - 1, last)}

    def end_open_delay(self) -> Model | None:
        """Let a message whose delay is open arrive. Gives the state in which it waits instead."""
        due = self.state.agenda.due
        message = min([entry for entry in due if entry[0] in self.open_delays], default=None)
        if not isinstance(message, Message):
            return None
        other, (index, last) = self.fork(), self.open_delays[message.rank]
        self.open_delays = {
            rank: rest for rank, rest in self.open_delays.items() if rank != message.rank
        }
        if last == self.now + 1:
            other.open_delays = self.open_delays
        agenda = other.state.agenda
        agenda.due[:] = [entry for entry in agenda.due if entry is not message]
        heapify(agenda.due)
        agenda.schedule(message._replace(due=self.now + 1))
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
            self.usable_faults = space.open_faults(self.usage)
            self.longest_delay = self.rules.longest_delay(site, hit.kind)
            self.sites.clear()
        elif (
            faults := [i for i in self.usable_faults if space.faults[i].is_tried_at(site)]
        ) or site.variants:
            self.sites.append((site, faults))
        return hit

    def is_ready(self) -> bool:
        """Move on to the next step. False if the world is over."""
        state, agenda = self.state, self.state.agenda
        if state.ended is not None:
            return False
        if agenda.due or self.opening:
            return True
        rules, now = self.rules, agenda.now
        if (work := (agenda.order - self.tick_order) // 2) > rules.busiest.get(now, 0):
            rules.note_work(now, work)
        self.summary.close_tie()
        struck = FOREVER
        for window in rules.targets_of(self.usable_faults)[1] if self.usable_faults else ():
            if now + 1 < window.stop:
                struck = min(struck, max(now + 1, window.start))
        if struck != FOREVER:
            agenda.entries_at(struck)
        if not self.kernel.open_tick(state.constants.last):
            return False
        self.opening, self.tick_order = agenda.now == struck, agenda.order
        return True

    def is_quiet(self) -> bool:
        """Whether no fault can find a site in what is left of this tick."""
        rules, state = self.rules, self.state
        if rules.matcher.wanted or rules.chooses or state.injector.raced or self.open_delays:
            return False
        if state.agenda.now < rules.quiet_from(self.usable_faults):
            return False
        return not (self.opening and self.may_branch())

    def finish_tick(self) -> int:
        """Gives the number of steps that it took."""
        agenda = self.state.agenda
        self.opening, before = False, agenda.steps
        agenda.step_limit = min(agenda.step_limit, before + MAX_WORK_IN_TICK)
        self.kernel.step(whole_tick=True)
        self._end_step()
        return agenda.steps - before

    def may_branch(self) -> bool:
        """False if no fault can find a site in the next step."""
        rules, state = self.rules, self.state
        if not self.opening and (rules.chooses or (state.injector.raced and self._has_rivals())):
            return True
        if not self.usable_faults:
            return False
        if self.opening:
            return state.agenda.now == BEFORE_START or bool(self._tick_sites(()))
        if state.agenda.now >= rules.quiet_from(self.usable_faults):
            return False
        if rules.targets_of(self.usable_faults)[0]:
            return True
        if type(first := state.agenda.due[0]) is not tuple:  # Only an untouched message is.
            return False
        message = named(first)
        assert isinstance(message, Message)
        site, faults = site_of(state, message, message.target), rules.space.faults
        for index in self.usable_faults:  # noqa: SIM110  A generator would double the cost.
            if faults[index].covers(site):
                return True
        return False

    def _has_rivals(self) -> bool:
        state = self.state
        if len(state.agenda.due) < 2:
            return False
        role, *others = [recipient(state, entry) for entry in state.agenda.due]
        group = state.constants.groups.get(role or "", {role})
        return role in state.injector.raced and not group.isdisjoint(others)

    def take_step(self, hits: Schedule = (), listing: bool = True) -> None:
        """With `listing`, it notes in `sites` where one more fault could have struck."""
        rules, kernel, injector = self.rules, self.kernel, self.state.injector
        if rules.matcher.wanted:
            injector.chooser, injector.watched = self._visit, rules.ever_struck_after
        elif listing:
            injector.chooser, injector.watched = (
                self._visit,
                rules.targets_of(self.usable_faults)[0],
            )
        injector.shows_messages = injector.chooser is not None
        if hits:
            kernel.arm(hits)
            injector.on_put_off = self._leave_delay_open
        if self.opening:
            self.opening = False
            for _ in hits if self.now != BEFORE_START else ():
                kernel.step()
            if listing:
                self._list_opening(hits[-1].target if hits else ())
        else:
            kernel.step()
        injector.chooser, injector.watched, injector.on_put_off = None, _NOBODY, None
        injector.shows_messages = False
        self._end_step()

    def _end_step(self) -> None:
        state = self.state
        if state.agenda.order - self.tick_order > 2 * MAX_WORK_IN_TICK:
            raise Uncached("too much happens in one tick")
        if state.injector.armed and state.ended is None:
            raise Uncached("a fault did not strike where it was offered")
        self.summary.catch_up()

    def _list_opening(self, after: Any) -> None:
        if self.now != BEFORE_START:
            self.sites += self._tick_sites(after)
            return
        clocks = self.rules.space.clocks
        for site in clocks[[site.target for site in clocks].index(after) + 1 if after else 0 :]:
            self._visit(site, None)

    def _tick_sites(self, after: Any) -> list[tuple[Site, list[int]]]:
        state, now = self.state, self.state.agenda.now
        return [
            (site, faults)
            for site, faults in self.rules.tick_sites(now, self.usable_faults)
            if site.target > after and opens_at(state, site.target) <= now
        ]
