"""Small scenarios written once the aimed moves were fixed. Tuning on them would spoil them."""

from pathlib import Path

from worldline.api.scenario import Scenario
from worldline.run.loader import import_file


def specs() -> list[str]:
    return [
        f"{path}:{name}"
        for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
        for name, value in vars(import_file(path)).items()
        if isinstance(value, Scenario)
    ]
