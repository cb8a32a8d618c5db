"""The shop's bugs and Hermitage's anomalies, with `wl.atomic` as the only invariant.

Give `shop` or `hermitage` to run only that.
"""

import sys
from typing import Any

import worldline as wl
from experiments import hermitage
from experiments.common import record, search
from worldline.api.scenario import Scenario
from worldline.api.world import ProcessSpec
from worldline.run.loader import load

SHOP = "examples/shop/scenario.py"
BUGS = ("double_charge", "oversold", "lost_job")
BRANCHES = 150


def only_atomic(declared: Scenario) -> Scenario:
    """Each plain function of the scenario is a client."""

    def declare(world: wl.World) -> None:
        declared(world)
        plan = world._plan
        plan.invariants.clear()
        world.check(wl.atomic(*(n for n, role in plan.roles.items() if type(role) is ProcessSpec)))

    return Scenario(declare, declared.cases, declared.unit, declared.name, declared.spec)


def row(declared: Scenario) -> dict[str, Any]:
    result = search(only_atomic(declared), branches=BRANCHES)
    reasons = [each.reason.partition("\n")[0] for each in result.failures]
    reasons += [each["reason"] for each in result.unknown]
    return {"evidence": result.evidence, "branches": result.branches, "reasons": reasons}


def shop() -> dict[str, Any]:
    return {name: row(load(f"{SHOP}:{name}")) for bug in BUGS for name in (bug, f"{bug}_fixed")}


def anomalies() -> dict[str, Any]:
    return {
        level: {name: row(hermitage.scenario_of(name, level)) for name in hermitage.ANOMALIES}
        for level in hermitage.LEVELS
    }


if __name__ == "__main__":
    for part in sys.argv[1:] or ("shop", "hermitage"):
        record(f"atomic_{part}", {"searches": shop() if part == "shop" else anomalies()})
