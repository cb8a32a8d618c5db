"""Three races between threads, beside frontrun. Run it as `frontrun python -m ...`."""

import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import frontrun

import worldline as wl
from experiments.common import record, search


class Account:
    def __init__(self) -> None:
        self.first, self.second = threading.Lock(), threading.Lock()
        self.count = 0

    def two_sections(self, turn: int) -> None:
        """It lets go of the lock between its read and its write."""
        with self.first:
            count = self.count
        with self.first:
            self.count = count + 1

    def lock_order(self, turn: int) -> None:
        outer, inner = (self.first, self.second) if turn else (self.second, self.first)
        with outer, inner:
            self.count += 1

    def no_lock(self, turn: int) -> None:
        count = self.count
        self.count = count + 1


Race = Callable[[Account, int], None]


def with_worldline(race: Race) -> tuple[bool, int]:
    def main() -> None:
        account = Account()
        threads = [threading.Thread(target=race, args=(account, turn)) for turn in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert account.count == 2

    @wl.scenario
    def scenario(world: wl.World) -> None:
        world.process("p", main)
        world.allow(wl.Preempt(), budget=2)

    result = search(scenario)
    return result.verdict == "FAIL", result.branches


def with_frontrun(race: Race) -> tuple[bool, int]:
    workers = [lambda account, turn=turn: race(account, turn) for turn in range(2)]
    result = frontrun.explore(setup=Account, workers=workers, invariant=lambda a: a.count == 2)
    return not result.property_holds, result.num_explored


def row(tool: Callable[[Race], tuple[bool, int]], race: Race) -> dict[str, Any]:
    tool(race)  # The first call pays for imports.
    started = time.perf_counter()
    found, runs = tool(race)
    return {"found": found, "runs": runs, "seconds": round(time.perf_counter() - started, 2)}


if __name__ == "__main__":
    tools = {"worldline": with_worldline, "frontrun": with_frontrun}
    races = (Account.two_sections, Account.lock_order, Account.no_lock)
    rows = {r.__name__: {name: row(tool, r) for name, tool in tools.items()} for r in races}
    record("races", {"frontrun": version("frontrun"), "races": rows})
