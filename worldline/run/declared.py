"""Starts a world by putting the user's globals back and calling the scenario function again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Protocol

from worldline.api.context import Port
from worldline.api.servers import Server
from worldline.api.world import Plan, ProcessSpec, is_process
from worldline.hosts.handlers import Handlers, Rebirth
from worldline.kernel.host import Host
from worldline.kernel.kernel import Kernel
from worldline.machine import confinement
from worldline.memory.aliases import Aliases, Globals
from worldline.memory.watch import Watch
from worldline.model.actions import HALTING
from worldline.model.assumptions import GAPS, RARELY_SHARED
from worldline.model.faults import Impact
from worldline.model.interventions import Schedule
from worldline.model.targets import RACE
from worldline.model.values import Value
from worldline.run.launchers import Launching, remote_hosts
from worldline.run.restarts import OnCrash, Spare, undoing_globals
from worldline.run.template import Template


class Declarer(Launching, Protocol):
    """What a declaration needs from its runner."""

    @property
    def globals(self) -> Globals: ...

    def build(self, schedule: Schedule = ()) -> Plan: ...


class Declaration:
    """One call of the scenario function, whose roles then run in place."""

    def __init__(self, declarer: Declarer, template: Template, schedule: Schedule) -> None:
        self._declarer, self._template, self._schedule = declarer, template, schedule
        declarer.globals.watch.restore()
        declarer.folders.put_back()
        self._plan = declarer.build(schedule)

    @cached_property
    def aliases(self) -> Aliases:
        """It must first be read before the world takes a step."""
        return Aliases(self._plan, self._declarer.globals)

    def start(self, stubs: Mapping[str, Value] = {}) -> Kernel:
        """Make a kernel that is armed with the schedule. `stubs` take the places of their roles."""
        declarer, template, plan = self._declarer, self._template, self._plan
        impacts = [fault.impact for fault in plan.faults] + [each.impact for each in self._schedule]
        spares: dict[str, Spare] = {}
        on_crash = None
        if Impact.KILLS in impacts and template.aliases is not None:
            if not template.is_reusable:
                plain = (name for name, role in plan.roles.items() if not is_process(role))
                spares = {name: Spare(self.aliases, name) for name in plain}
            if plan.has_processes:
                on_crash = undoing_globals(template.aliases)
        with confinement.confining(None):
            remote = remote_hosts(declarer, plan, template)
        stand_ins = {**stubs, **remote}

        def rebirth(name: str) -> Value:
            if name in stand_ins:
                return stand_ins[name]
            if template.is_reusable:
                return template.copy_of(name)
            declare_again = partial(self._declare_again, name)
            return spares[name].revive(declare_again) if name in spares else declare_again()

        kinds = {fault.kind for fault in plan.faults} | {each.kind for each in self._schedule}
        plan.together = self._together() if RACE in kinds else []
        kernel, names = Kernel.of(plan), list(plan.roles)
        ports = {name: Port(name, template.may_change_bodies) for name in names}
        if not HALTING.isdisjoint(kinds) and template.acts_outside:
            self._follow_shared_lines(ports)
        for name, role in (plan.roles | stand_ins).items():
            kernel.hosts[name] = host_for(role, ports[name], names, rebirth, on_crash)
        kernel.arm(self._schedule)
        return kernel

    def watch_unfollowed(self) -> Callable[[], set[str]]:
        """Returns a function that names the users of each object that changed with no site."""
        template, kinds = self._template, {fault.kind for fault in self._plan.faults}
        is_wanted = not kinds.isdisjoint(GAPS[RARELY_SHARED]) and not template.acts_outside
        if not (is_wanted and template.aliases and template.aliases.lasting):
            return set
        users = {id(value): roles for value, roles in self.aliases.lasting}
        watch = Watch([value for value, _ in self.aliases.lasting])
        return lambda: {role for value in watch.changed() for role in users[id(value)]}

    def _together(self) -> list[frozenset[str]]:
        template, roles = self._template, self._plan.roles
        groups = [*template.plan.together, frozenset(template.library_users)]
        if template.aliases is not None and template.acts_outside:
            groups += {users for _, users in template.aliases.lasting}
        if not self._declarer.folders.are_unused:
            groups.append(frozenset(n for n, role in roles.items() if type(role) is not Server))
        return groups

    def _follow_shared_lines(self, ports: dict[str, Port]) -> None:
        from worldline.hosts.shared_lines import SharedLines, SharedObjects

        lasting, roles = self.aliases.lasting, self._plan.roles
        shared = SharedObjects([value for value, _ in lasting], roles.values())
        for name in set(self._template.library_users).union(*(users for _, users in lasting)):
            ports[name].around = SharedLines(shared, ports[name], is_process(roles[name])).run

    def _declare_again(self, name: str) -> Value:
        """Declare one role afresh, and leave the running world's globals as they are."""
        with self._declarer.globals.watch.set_aside():
            return self._declarer.build(self._schedule).roles[name]


def host_for(
    role: Value,
    port: Port,
    names: list[str],
    rebirth: Rebirth,
    on_crash: OnCrash | None = None,
) -> Host:
    if isinstance(role, Host):
        return role
    if isinstance(role, ProcessSpec):
        from worldline.hosts.python.process import ProcessHost

        return ProcessHost(role, port, names, on_crash)
    return Handlers(role, port, rebirth)
