"""The fault model of Alvaro, Rosen and Hellerstein, "Lineage-driven Fault Injection" (2015).

A setting is EOT/EFF/C. Ticks run from 1 to EOT, and every link has latency 1. Anything sent
before EFF may be lost. Up to C nodes may crash, between ticks and for good.
"""

from dataclasses import dataclass

import worldline as wl


@dataclass(frozen=True)
class Begin:
    pass


def settings(*names: str) -> dict[str, dict[str, str]]:
    return {name: {"setting": name} for name in names}


def rounds(world: wl.World, setting: str, may_crash: list[str]) -> None:
    end, end_of_losses, crashes = map(int, setting.split("/"))
    world.allow(
        wl.Drop(until=end_of_losses),
        wl.Crash(roles=may_crash, at_most=crashes, between=(1, end), mid_handler=False),
        budget=None,
    )
    world.stop(at=end)
