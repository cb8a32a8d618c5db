"""Targets for the library's genomes, each in another domain than the genome's source.

A file has `broken` and `immune`. Every role has background traffic.
"""

from pathlib import Path

SETS = {
    "tuning": {
        "late_correction": "dosage",
        "lost_acknowledgement": "tickets",
        "stale_holder": "crane",
        "overtaken_update": "names",
        "unrecorded_effect": "payroll",
        "forgotten_vote": "railway",
        "counted_twice": "vault",
        "lost_update": "wiki",
        "false_failover": "pumps",
        "overtaken_undo": "newsletter",
        "dual_write": "signup",
        "missed_quorum": "flags",
    },
    "held_out": {
        "late_correction": "apron",
        "lost_acknowledgement": "plotter",
        "stale_holder": "archive",
        "overtaken_update": "heating",
        "unrecorded_effect": "feeder",
        "forgotten_vote": "theatre",
        "counted_twice": "spillway",
        "lost_update": "census",
        "replayed_request": "fares",
        "forgotten_request": "pager",
        "overtaken_undo": "firewall",
        "dual_write": "parcels",
    },
}


def target(group: str, mechanism: str) -> str:
    return str(Path(__file__).with_name(group) / f"{SETS[group][mechanism]}.py")
