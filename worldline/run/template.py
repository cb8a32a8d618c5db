"""Analyses one declaration of a scenario, to decide how its worlds get a clean start.

There are three ways to start a world. Each is used only where the one before might differ from a
fresh process:

1. Copy the template's roles, or fork a snapshot.
2. Put the user's globals back as they were, and call the scenario function again.
3. Do the second in a child process, which is then thrown away.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from worldline.api.commands import Command
from worldline.api.world import Plan, is_process
from worldline.check.judge import Conclusion
from worldline.kernel.host import Host
from worldline.memory.aliases import Aliases, Globals
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured, is_constant
from worldline.memory.origins import Origin, origin_of
from worldline.memory.reach import Risk
from worldline.memory.watch import Watch
from worldline.model.errors import InputError
from worldline.run.mistakes import misspelt_handlers
from worldline.run.snapshots import Snapshot

if TYPE_CHECKING:
    from worldline.machine.patches import Machine

# What a process can use without a child process, since Worldline stands in for its state.
_SIMULATED = frozenset(
    """
    asyncio concurrent contextvars errno fcntl inspect io os pathlib posix select selectors shutil
    signal socket socketserver sqlite3 ssl stat tempfile thread threading weakref
    """.split()
)
_ORDER_OF_EVENTS = frozenset({"events", "id"})  # With these, an invariant can see any order.


def _why_supervised(name: str, command: Command, plan: Plan) -> str | None:
    if command.native or not command.python:
        return "native=True" if command.native else "it is not a plain Python program"
    faults = (fault for fault in plan.faults if fault.needs_supervisor and fault.takes_role(name))
    return next((f"{fault.describe()} may strike it" for fault in faults), None)


class Template:
    def __init__(self, plan: Plan, before: Globals) -> None:
        """Call it just after the declaration, with whatever that changed still in place."""
        self.plan, self._before = plan, before
        self.aliases: Aliases | None = None
        self.origin: Snapshot | None = None  # Set only while worlds may start from copies.
        self._start: Snapshot | None = None  # The same, and it stays.
        self.is_isolated = False
        self.is_reusable = False  # Whether its analysis and its roles hold for any declaration.
        # Why worlds cannot start from copies, and why the model checker cannot merge their states.
        # Each completes "because".
        self.why_replayed: str | None = None
        self.why_unmerged: str | None = None
        self.mistakes: list[Conclusion] = []
        self.supervised = {  # The commands that run under the supervisor, each with the reason.
            name: reason
            for name, role in plan.roles.items()
            if isinstance(role, Command) and (reason := _why_supervised(name, role, plan))
        }
        if any(isinstance(role, Host) for role in plan.roles.values()):
            self.why_replayed = self.why_unmerged = "its roles run in other processes"
            return
        self.aliases = aliases = Aliases(plan, before)
        self.mistakes += misspelt_handlers(aliases)
        if not _ORDER_OF_EVENTS.isdisjoint(aliases.checked_attributes):
            plan.together = [frozenset(plan.roles)]
        for name, role in plan.roles.items():
            if is_process(role):
                self._rule_out_copies(
                    f"{plan.lines[name]} declares a process, whose state cannot be copied"
                )
                lasting_doubts = (doubt for doubt, lasting in aliases.doubts() if lasting)
                self.is_isolated = plan.uses_libraries or any(
                    d.module.partition(".")[0] not in _SIMULATED for d in lasting_doubts
                )
                return
        for doubt, lasting in sorted(aliases.doubts(), key=lambda pair: not pair[1]):
            self.is_isolated |= lasting
            if doubt.risk is Risk.IDENTITY:
                self.why_unmerged = self.why_unmerged or f"{doubt.line} {doubt.what}"
            else:
                self._rule_out_copies(f"{doubt.line} {doubt.what}")
        if not all(is_constant(body) for _, _, body in plan.facts):
            self._rule_out_copies(f"{plan.where} declares a fact that can change")
        if before.watch.changed():
            self._rule_out_copies(f"{plan.where} changes state that outlives the declaration")
        if self.why_replayed is None:
            try:
                self.origin = self._start = Snapshot.of_plan(plan, aliases.fixed)
            except Uncaptured as reason:
                self._rule_out_copies(f"{plan.where} declares a role with {reason}")
            self.is_reusable = self.origin is not None and aliases.is_self_contained()

    @cached_property
    def machine(self) -> Machine:
        from worldline.machine.patches import Machine

        return Machine(self._before.seen, self.is_isolated)

    @cached_property
    def bodies(self) -> dict[str, type]:
        """The scenario's own classes, by name."""
        classes = (x for x in self._before.seen.values() if isinstance(x, type))
        return {cls.__qualname__: cls for cls in classes if origin_of(cls) is Origin.USER}

    def copy_of(self, role: str) -> Any:
        assert self.aliases is not None
        return Copier(self.aliases.fixed).copy(self.plan.roles[role])

    def _rule_out_copies(self, reason: str) -> None:
        if self.why_replayed is None:
            self.why_replayed = self.why_unmerged = reason

    @cached_property
    def may_change_bodies(self) -> bool:
        """Whether roles must work on copies of what the trace records.

        A library's code is not read, so it may change a body. But a copy would fail an `is`.
        """
        if self.aliases is None:
            return False
        if any(reach.may_unfreeze for reach in self.aliases.reaches()):
            return True
        compares = any(doubt.risk is Risk.IDENTITY for doubt, _ in self.aliases.doubts())
        return self.is_isolated and not compares

    @property
    def may_use_sets(self) -> bool:
        return self.aliases is None or self.aliases.uses_sets

    @cached_property
    def library_users(self) -> list[str]:
        """The plain roles, if they may keep something in a library or a file."""
        plain = [name for name, role in self.plan.roles.items() if not is_process(role)]
        return plain if self.is_isolated else []

    @cached_property
    def acts_outside(self) -> bool:
        """Whether roles may act on each other, or on an invariant, with no effect to show it.

        Most objects that roles share never change, and then worlds keep their reductions. So where
        worlds can start from copies, this is whether the baseline changes one.
        """
        aliases = self.aliases
        if aliases is None or not (aliases.lasting or self.library_users):
            return False
        if self._start is None:
            return True
        watch = Watch([value for value, _ in aliases.lasting])
        collectors, changed = Watch(aliases.collectors), list[object]()
        kernel = self._start.fork(self.copy_of)
        kernel.injector.after_step += (lambda: changed.extend(() if changed else watch.changed()),)
        try:
            with suppress(InputError):  # The baseline itself will report it.
                kernel.run()
        finally:
            aliases.outside.restore()
            collectors.restore()
        return bool(changed)

    @cached_property
    def may_leak(self) -> bool:
        """Whether two plain roles might pass information through memory."""
        return self.aliases is not None and not self.plan.has_processes and self.aliases.may_share()

    @cached_property
    def sharing_processes(self) -> list[str]:
        """The roles that share an object with another, in a world whose steps cannot be rerun."""
        return self.aliases.sharing_roles() if self.aliases and self.plan.has_processes else []
