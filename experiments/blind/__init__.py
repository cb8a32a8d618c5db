"""A blind benchmark of protocols and services, each with one known bug.

The search must never be tuned on these. Whoever changes the search may run them and read the
totals, but must not read the scenarios, their schedules or their failures.

A file has `broken` and `fixed`. Beside it, NAME.schedule.json fails `broken` within its budget.
"""

from pathlib import Path


def _specs(folder: str) -> list[str]:
    paths = (Path(__file__).parent / folder).glob("[a-z]*.py")
    return sorted(f"{path}:broken" for path in paths)


PROTOCOLS = _specs("protocols")
SERVICES = _specs("services")
