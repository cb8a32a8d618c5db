"""One declaration of a scenario that is never run itself, and what its worlds can safely share.

There are three ways to start a world. Each is used only where the one before might differ from a
fresh process:

1. Copy the template's roles, or fork a snapshot.
2. Put the user's globals back as they were, and call the scenario function again.
3. Do the second in a child process, which is then thrown away.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from worldline.api.world import Plan, is_process
from worldline.kernel.host import Host
from worldline.memory.aliases import Aliases, Globals
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured, is_constant
from worldline.memory.origins import Origin, origin_of
from worldline.memory.reach import Risk
from worldline.run.snapshots import Snapshot

if TYPE_CHECKING:
    from worldline.machine.virtual import Machine

# What a process can use without a child process, since Worldline stands in for its state.
_SIMULATED = frozenset(
    """
    asyncio concurrent contextvars errno inspect io os pathlib posix select selectors shutil signal
    socket socketserver sqlite3 ssl tempfile thread threading weakref
    """.split()
)


class Template:
    def __init__(self, plan: Plan, before: Globals) -> None:
        """Call it just after the declaration, with whatever that changed still in place."""
        self.plan, self._before = plan, before
        self.aliases: Aliases | None = None
        self.origin: Snapshot | None = None  # Set only while worlds may start from copies.
        self.is_isolated = False
        self.speaks_for_all = False  # Whether its analysis and its roles serve any declaration.
        # Each completes "because". The first rules out copies; either rules out the model checker.
        self.why_replayed: str | None = None
        self.why_unmerged: str | None = None
        if any(isinstance(role, Host) for role in plan.roles.values()):
            self.why_replayed = self.why_unmerged = "its roles run in other processes"
            return
        self.aliases = aliases = Aliases(plan, before)
        for name, role in plan.roles.items():
            if is_process(role):
                self._replay(f"{plan.lines[name]} declares a process, whose state cannot be copied")
                lasting_doubts = (doubt for doubt, lasting in aliases.doubts() if lasting)
                self.is_isolated = any(
                    d.module.partition(".")[0] not in _SIMULATED for d in lasting_doubts
                )
                return
        for doubt, lasting in sorted(aliases.doubts(), key=lambda pair: not pair[1]):
            self.is_isolated |= lasting
            if doubt.risk is Risk.IDENTITY:
                self.why_unmerged = self.why_unmerged or f"{doubt.line} {doubt.what}"
            else:
                self._replay(f"{doubt.line} {doubt.what}")
        if not all(is_constant(body) for _, _, body in plan.facts):
            self._replay(f"{plan.where} declares a fact that can change")
        if before.watch.changed():
            self._replay(f"{plan.where} changes state that outlives the declaration")
        if self.why_replayed is None:
            try:
                self.origin = Snapshot.of_plan(plan, aliases.fixed)
            except Uncaptured as reason:
                self._replay(f"{plan.where} declares a role with {reason}")
            self.speaks_for_all = self.origin is not None and aliases.is_self_contained()

    @cached_property
    def machine(self) -> Machine:
        from worldline.machine.virtual import Machine

        return Machine(self._before.seen, self.is_isolated)

    @cached_property
    def bodies(self) -> dict[str, type]:
        """The scenario's own classes, by name."""
        classes = (x for x in self._before.seen.values() if isinstance(x, type))
        return {cls.__qualname__: cls for cls in classes if origin_of(cls) is Origin.USER}

    def copy_of(self, role: str) -> Any:
        assert self.aliases is not None
        return Copier(self.aliases.fixed).copy(self.plan.roles[role])

    def _replay(self, reason: str) -> None:
        if self.why_replayed is None:
            self.why_replayed = self.why_unmerged = reason

    @property
    def may_use_sets(self) -> bool:
        return self.aliases is None or self.aliases.uses_sets

    @cached_property
    def may_leak(self) -> bool:
        """Whether two plain roles might pass information through memory."""
        plain = self.aliases is not None and not self.plan.has_processes
        return plain and self.aliases.may_share()  # type: ignore[union-attr]

    @cached_property
    def sharing_processes(self) -> list[str]:
        """The roles that share an object with another, in a world whose steps cannot be rerun."""
        return self.aliases.sharing_roles() if self.aliases and self.plan.has_processes else []
