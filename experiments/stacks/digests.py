"""Runs each stack 20 times in fresh processes, and counts the different digests.

Half of the runs have every core busy. Under root, half are made by the user `nobody`, who must be
able to read this checkout and this interpreter. Give stacks' names to run only those.
"""

import itertools
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from experiments.common import record
from experiments.stacks.scenarios import STACKS

RUNS = 20
_PRINT_DIGEST = """
import sys
from experiments.stacks.scenarios import stack
from worldline.run.runner import Runner
run = Runner(stack, sys.argv[1]).replay(())
print(run.verdict, run.digest)
"""


@contextmanager
def busy(cores: int) -> Iterator[None]:
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(cores)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def digest(name: str, user: str | None) -> str:
    words, home = [sys.executable, "-c", _PRINT_DIGEST, name], Path(__file__).parents[2]
    return subprocess.check_output(words, cwd=home, user=user, text=True).strip()


def digests(names: Sequence[str]) -> dict[str, list[str]]:
    users = itertools.cycle([None] if os.geteuid() else [None, "nobody"])
    found = {name: set[str]() for name in names}
    for cores in (0, os.cpu_count() or 1):
        with busy(cores):
            for name in names:
                found[name] |= {digest(name, next(users)) for _ in range(RUNS // 2)}
                print(f"{name}, {cores} busy cores:", *found[name], file=sys.stderr)
    return {name: sorted(each) for name, each in found.items()}


if __name__ == "__main__":
    record("stack_digests", digests(sys.argv[1:] or [*STACKS]))
