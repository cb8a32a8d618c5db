"""Random operations on the control plane's models, judged by oracles that share no guard.

python -m experiments.authority [--seed N]
"""

import argparse
from dataclasses import replace
from random import Random
from typing import Any

from experiments.common import record
from scenarios.control_plane import _chain, _leases, lock_aba
from scenarios.control_plane._gateway import Done, Gateway, Grant, Request, sign
from scenarios.control_plane.expired_grant import OneTickLate
from scenarios.control_plane.foreign_grant import Bearer
from scenarios.control_plane.implicit_network import FullMeansAll
from scenarios.control_plane.path_prefix import ByPrefix
from scenarios.control_plane.path_traversal import Literal
from scenarios.control_plane.replayed_request import Forgetful

SEED = 26092026
OPERATIONS, LOCK_EVENTS, AUDIT_EVENTS = 100_000, 50_000, 10_000


def resolves_inside(path: str) -> bool:
    parts: list[str] = []
    for part in path.split("/"):
        parts = parts[:-1] if part == ".." else parts if part in ("", ".") else [*parts, part]
    return parts[:2] == ["srv", "work"]


def authorization(gateways: dict[str, Gateway], seed: int) -> dict[str, Any]:
    random = Random(seed)
    served: dict[str, set[str]] = {name: set() for name in gateways}
    wrong = dict.fromkeys(gateways, 0)
    for number in range(OPERATIONS):
        holder, caller = random.choices("ab", (9, 1), k=2)
        grant = Grant(holder, random.choice(("full", "read-only")), network=random.random() < 0.5)
        genuine, now = random.random() < 0.95, random.randrange(80, 104)
        action, nonce = (
            random.choice(("read", "write", "fetch")),
            f"n{number - random.choice((0, 0, 0, 1))}",
        )
        path = "/srv/" + "/".join(
            [random.choice(("work", "work", "work-old")), *random.choices(("a", ".", ".."), k=2)]
        )
        token = sign(grant if genuine else replace(grant, expires=0))
        request = Request(nonce, grant, token, action, path, holder)
        entitled = genuine and caller == holder and now < 100 and resolves_inside(path)
        entitled &= action == "read" or (
            grant.profile == "full" and (action == "write" or grant.network)
        )
        for name, gateway in gateways.items():
            allowed = isinstance(gateway.authorize(request, caller, now), Done)
            wrong[name] += allowed != (entitled and nonce not in served[name])
            if allowed:
                served[name].add(nonce)
    return {name: {"served": len(served[name]), "violations": wrong[name]} for name in gateways}


def locking(locks: _leases.Locks, seed: int) -> dict[str, int]:
    random, now, violations, commits = Random(seed), 0, 0, 0
    issued: list[_leases.Lease] = []
    newest: dict[str, _leases.Lease | None] = {}
    for _ in range(LOCK_EVENTS):
        now += random.randrange(3)
        action = random.choice(("acquire", "commit", "release")) if issued else "acquire"
        lease = random.choice(issued[-4:]) if issued else None
        if action == "acquire" or lease is None:
            resource = random.choice("xy")
            holder = newest.get(resource)
            granted = locks.acquire(resource, random.choice("ABC"), now)
            violations += (granted is None) != (holder is not None and now < holder.expires)
            if granted is not None:
                issued.append(granted)
                newest[resource] = granted
            continue
        accepted = getattr(locks, action)(lease, now)
        violations += accepted != (newest[lease.resource] is lease and now < lease.expires)
        commits += accepted and action == "commit"
        if accepted and action == "release":
            newest[lease.resource] = None
    return {"commits": commits, "violations": violations}


def measure(seed: int = SEED) -> dict[str, Any]:
    broken = (Literal, ByPrefix, FullMeansAll, Bearer, OneTickLate, Forgetful)
    gateways = {"fixed": Gateway()} | {cls.__module__.rpartition(".")[2]: cls() for cls in broken}
    entries = list(_chain.chain(f"event {number}" for number in range(AUDIT_EVENTS)))
    intact = _chain.Auditor().first_bad(entries, entries[-1].digest)
    altered = Random(seed).randrange(AUDIT_EVENTS)
    entries[altered] = replace(entries[altered], event="something else")
    return {
        "seed": seed,
        "operations": OPERATIONS,
        "authorization": authorization(gateways, seed),
        "lock_events": LOCK_EVENTS,
        "locks": {
            "fixed": locking(_leases.Locks(), seed),
            "lock_aba": locking(lock_aba.IfLocked(), seed),
        },
        "audit": {
            "events": AUDIT_EVENTS,
            "intact": intact,
            "altered": altered,
            "located": _chain.Auditor().first_bad(entries, entries[-1].digest),
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=SEED)
    seed = parser.parse_args().seed
    record("authority" if seed == SEED else f"authority_{seed}", measure(seed))
