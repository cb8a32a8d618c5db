"""Runs a world a second time, stopping at each tick at which an invariant asks for a state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from worldline.kernel.kernel import Kernel
from worldline.memory.aliases import Globals
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured
from worldline.memory.watch import Changes, redo
from worldline.model.events import Record, canonical


class PastStates:
    def __init__(self, before: Globals, start: Callable[[], Kernel]) -> None:
        self._globals, self._start = before, start
        self._kernel: Kernel | None = None
        self._changes: Changes = []
        self._compared = 0
        self._lent = False  # Whether a caller holds one of its live objects.

    def can_reach(self, tick: int) -> bool:
        return not self._lent and (self._kernel is None or self._kernel.now <= tick)

    @contextmanager
    def _own_globals(self) -> Iterator[None]:
        """Swap in this run's version of the user's globals, and swap it out afterwards."""
        theirs = self._globals.watch.restore()
        redo(self._changes)
        try:
            yield
        finally:
            self._changes = self._globals.watch.restore()
            redo(theirs)

    def state(self, role: str, tick: int, expected: Sequence[Record] | None) -> Any:
        """A role's state at a tick. With `expected`, check that this run repeats that log."""
        with self._own_globals():
            kernel = self._kernel = self._kernel or self._start()
            kernel.run(tick)
            if expected is not None:
                done, self._compared = self._compared, len(kernel.log)
                if [*map(canonical, kernel.log[done:])] != [
                    *map(canonical, expected[done : self._compared])
                ]:
                    raise RuntimeError("the past cannot be replayed, as state is kept elsewhere")
            if (known := kernel.hosts[role].as_of(tick)) is not None:
                return known
            state = kernel.hosts[role].visible()
            changed = set(map(id, self._globals.watch.changed()))
            try:
                return Copier(self._globals.seen.keys() - changed - {id(state)}, False).copy(state)
            except Uncaptured:
                self._lent = True
                return state

    def close(self) -> None:
        if self._kernel is not None:
            with self._own_globals():
                self._kernel.close()
