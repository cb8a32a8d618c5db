"""Every strategy against plain replay in a fresh process, however a role keeps its state."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT

from experiments.idioms import IDIOMS, SHARED_BY_ALL_PYTHONS

# One scenario for each idiom. `experiments/soundness.py` runs 10,000.
SEEDS, LATER_SEEDS = range(SHARED_BY_ALL_PYTHONS), range(SHARED_BY_ALL_PYTHONS, len(IDIOMS))


def disagreements(seeds, planted=""):
    """In a small process, since it forks for each world."""
    code = (
        f"import json; from experiments.soundness import check\n{planted}\n"
        f"print(json.dumps([text for seed in {list(seeds)} for text in check(seed)[0]]))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))


@pytest.mark.parametrize("share", range(4))
def test_no_strategy_disagrees_with_replay(share):
    assert disagreements(SEEDS[share::4]) == []


@pytest.mark.skipif(not LATER_SEEDS, reason="it needs a later Python")
def test_no_strategy_disagrees_on_the_idioms_of_later_pythons():
    assert disagreements(LATER_SEEDS) == []


@pytest.mark.parametrize(
    ("idiom", "planted"),
    [
        (
            "set order",
            "from worldline.memory.fingerprint import Fingerprint\n"
            "Fingerprint._order = lambda self, members: ''",
        ),
        (
            "sentinel",
            "from worldline.memory.fingerprint import Fingerprint\n"
            "Fingerprint._fixed = lambda self, value: type(value).__name__",
        ),
        (
            "global never reset",
            "from worldline.memory.watch import Watch\nWatch.changed = lambda self: []",
        ),
    ],
    ids=["a fingerprint without set order", "one without identity", "a blind watch"],
)
def test_an_unsound_capture_is_caught(idiom, planted):
    seeds = range(list(IDIOMS).index(idiom), 4 * len(IDIOMS), len(IDIOMS))
    assert any(idiom in text for text in disagreements(seeds, planted))
