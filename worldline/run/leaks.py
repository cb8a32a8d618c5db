"""Whether a role learned something through memory that it shares with another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from worldline.check import knowledge
from worldline.check.judge import Conclusion
from worldline.kernel.kernel import Kernel
from worldline.memory.aliases import Aliases
from worldline.memory.fingerprint import Outline
from worldline.memory.layouts import Uncaptured
from worldline.model import events
from worldline.run.run import Run

MAX_PARTS = 1_000_000

# Starts the same world again, with these objects in place of their roles.
Restart = Callable[[dict[str, Any]], tuple[Kernel, Aliases]]


def find_leaks(run: Run, restart: Restart) -> list[Conclusion]:
    """Rerun each role among replay stubs, which share no memory with it."""
    names = run.role_names()
    kernel, together = _rerun(restart, {})
    if events.digest(kernel.log) != run.digest:
        return []  # Something could not be put back, so a difference would prove nothing.
    found: dict[str, Conclusion] = {}
    for name in names:
        stubs = knowledge.replay_stubs(run.log, names)
        del stubs[name]
        alone, states = _rerun(restart, stubs)
        same = states[name] == together[name]
        if (leak := knowledge.compare_alone(run, name, alone.log, same)) is not None:
            found.setdefault(leak.invariant, leak)
    return sorted(found.values(), key=lambda conclusion: conclusion.invariant)


def _rerun(restart: Restart, stubs: dict[str, Any]) -> tuple[Kernel, dict[str, list[str | None]]]:
    """Also gives each real role's own state after each of its steps."""
    kernel, aliases = restart(stubs)
    roles = {id(role) for role in aliases.plan.roles.values()}
    states: dict[str, list[str | None]] = {name: [] for name in kernel.hosts if name not in stubs}

    def note() -> None:
        name = kernel.log[kernel.cause].role if kernel.cause >= 0 else None
        if name in states:
            role = kernel.hosts[name].visible()
            try:
                own = getattr(role, "__dict__", None)
                values = role if own is None else [*own.items()]
                states[name].append(Outline(aliases.shared.keys() | roles, MAX_PARTS).of(values))
            except Uncaptured:
                states[name].append(None)

    kernel.after_step += (note,)
    kernel.guards = ()  # They would be shown the stubs.
    kernel.run()
    return kernel, states
