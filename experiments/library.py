"""Extracts the library in genomes/, each from a real search."""

from pathlib import Path

from experiments.common import search
from worldline.genome.extract import extract
from worldline.genome.format import Genome
from worldline.model.files import write_json

SOURCES = {
    "late_correction": "port_alert",
    "lost_acknowledgement": "checkout",
    "stale_holder": "shard_lease",
    "overtaken_update": "price_feed",
    "unrecorded_effect": "idempotency_crash",
    "forgotten_request": "forgetful_meter",
}
WANTED = {"stale_holder": "acts_on_reply"}  # Where a scenario fails in several ways.


def extracted(name: str) -> Genome:
    """Exhaustive search, so that a genome does not move when the heuristics do."""
    result = search(SOURCES[name], strategy="exhaustive", all=name in WANTED)
    genomes = map(extract, result.failures)
    return next(g for g in genomes if name not in WANTED or WANTED[name] in g["preconditions"])


if __name__ == "__main__":
    for name in SOURCES:
        write_json(Path(__file__).parents[1] / "genomes" / f"{name}.json", extracted(name))
