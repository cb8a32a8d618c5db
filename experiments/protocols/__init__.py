"""Protocols of real size, each with a known bug. A file has `broken` and `fixed`."""

from pathlib import Path

_HERE = Path(__file__).parent
SETS = {
    name: [f"{path}:broken" for path in sorted(folder.glob("[a-z]*.py"))]
    for name, folder in (("tuning", _HERE), ("held_out", _HERE / "held_out"))
}
