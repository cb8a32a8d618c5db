"""Protocols of real size that the search was tuned on. A file has `broken` and `fixed`."""

from pathlib import Path

TUNING = [f"{path}:broken" for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))]
