"""Finds out whether a role learned something through memory that it shares with another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from worldline.check import knowledge
from worldline.check.judge import Conclusion
from worldline.kernel.kernel import Kernel
from worldline.kernel.state import Checks
from worldline.memory.aliases import Aliases
from worldline.memory.fingerprint import Outline
from worldline.memory.layouts import Uncaptured
from worldline.model import events
from worldline.model.interventions import Schedule
from worldline.run.declared import Declaration
from worldline.run.run import Run

MAX_PARTS = 1_000_000


def watch_channels(kernel: Kernel, aliases: Aliases, changed: list[object]) -> None:
    """Add to `changed` the shared objects that change first.

    It checks after every step, because a shared mailbox may be empty again by the end.
    """
    channels = aliases.channels

    def check() -> None:
        if not changed:
            changed.extend(channels.changed())

    if channels:
        kernel.injector.after_step += (check,)


def watch_sharing(kernel: Kernel, aliases: Aliases) -> Callable[[], set[str]]:
    """Returns a function that names the roles which share an object that has changed."""
    changed: list[object] = []
    watch_channels(kernel, aliases, changed)

    def sharers() -> set[str]:
        values = (*changed, *aliases.outside.changed())
        return {role for value in values for role in aliases.sharers(value)}

    return sharers


def find_leaks(run: Run, declare: Callable[[Schedule], Declaration]) -> list[Conclusion]:
    """Rerun each role among replay stubs, which share no memory with it."""
    names = run.role_names()
    kernel, together = _rerun(declare(run.applied), {})
    if events.digest(kernel.log) != run.digest:
        return []  # Something could not be put back, so a difference would prove nothing.
    found: dict[str, Conclusion] = {}
    for name in names:
        stubs = knowledge.replay_stubs(run.log, names)
        del stubs[name]
        alone, states = _rerun(declare(knowledge.for_stubs(run.applied, stubs)), stubs)
        same = states[name] == together[name]
        if leak := knowledge.compare_alone(run, name, alone.log, same, run.plan.tolerated):
            found.setdefault(leak.invariant, leak)
    return sorted(found.values(), key=lambda conclusion: conclusion.invariant)


def _rerun(
    declaration: Declaration, stubs: dict[str, Any]
) -> tuple[Kernel, dict[str, list[str | None]]]:
    """Run the world again. Also returns each real role's own state after each of its steps."""
    kernel, aliases = declaration.start(stubs), declaration.aliases
    roles = {id(role) for role in aliases.plan.roles.values()}
    states: dict[str, list[str | None]] = {name: [] for name in kernel.hosts if name not in stubs}

    def note() -> None:
        cause = kernel.state.history.cause
        name = kernel.log[cause].role if cause >= 0 else None
        if name in states:
            role = kernel.hosts[name].visible()
            try:
                own = getattr(role, "__dict__", None)
                values = role if own is None else [*own.items()]
                states[name].append(Outline(aliases.shared.keys() | roles, MAX_PARTS).of(values))
            except Uncaptured:
                states[name].append(None)

    kernel.injector.after_step += (note,)
    kernel.state.checks = Checks(())  # An invariant would see stubs in place of roles.
    kernel.run()
    kernel.close()
    return kernel, states
