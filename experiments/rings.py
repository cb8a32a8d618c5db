"""The memory that `explore` takes for 30 branches of a long baseline, in three shapes of ring."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import worldline as wl
from experiments.common import record

NODES = 5
SHAPES = ("one subject", "a subject each", "a disk key each")
SIZES = (10_000, 100_000)


@dataclass(frozen=True)
class Token:
    subject: str
    hops: int


@dataclass
class Node:
    following: str
    shape: str

    def on_message(self, ctx: wl.Context, token: Token) -> None:
        hops = token.hops + 1
        if self.shape == "a disk key each":
            ctx.disk[f"key-{hops}"] = hops
        subject = f"token-{hops}" if self.shape == "a subject each" else "token"
        ctx.send(self.following, Token(subject, hops))


@wl.scenario(cases={f"{s}, {n}": {"shape": s, "messages": n} for s in SHAPES for n in SIZES})
def ring(world: wl.World, shape: str, messages: int) -> None:
    for n in range(NODES):
        world.role(f"n{n}", Node(f"n{(n + 1) % NODES}", shape))
    world.observe("n0", Token("token", 0))
    world.allow(wl.Drop(), wl.Delay(up_to=3), budget=2)
    world.stop(at=messages)


def measure(case: str) -> dict[str, float]:
    """The peak is that of the command's largest process."""
    with tempfile.TemporaryDirectory() as out:
        words = ["explore", __file__, "--case", case, "--branches", "30", "--out", out]
        child = subprocess.Popen(
            [sys.executable, "-m", "worldline", *words], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return {
        "megabytes": usage.ru_maxrss // 1024,
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
    }


if __name__ == "__main__":
    record("rings", {case: measure(case) for case in ring.cases})
