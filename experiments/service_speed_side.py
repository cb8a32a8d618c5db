"""One search for `service_speed.py`. It uses only what the last release has too.

After each round of worlds it prints a line, and waits for one.
"""

import ctypes
import sys

from worldline.run.loader import load
from worldline.search.explore import Explorer, Options

_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER, so that all of its processes can be found.


def main(spec: str, strategy: str, budget: int, worlds_in_round: int, rounds: int) -> None:
    def progress(branches: int, failing: int) -> None:
        if branches % worlds_in_round == 0:
            print(branches, flush=True)
            input()

    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, ctypes.c_ulong(1))
    worlds = worlds_in_round * rounds
    options = Options(
        strategy=strategy, branches=worlds, budget=budget, audit=False, progress=progress
    )
    result = Explorer(load(spec), options).explore()
    assert (result.verdict, result.branches) == ("PASS", worlds), result


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
