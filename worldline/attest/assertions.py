"""Check that the base's assertions are still in a commit, and still run."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

MAX_TRIED = 10  # Each costs new workers and a run of the baseline.

Fails = Callable[[Path], bool]  # Whether a tree's baseline fails, with its files as they are now.


def _assertions(path: Path) -> list[ast.Assert]:
    try:
        return [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Assert)]
    except (OSError, SyntaxError, ValueError):
        return []


def _tests(root: Path, files: Sequence[str]) -> Counter[str]:
    return Counter(ast.unparse(node.test) for file in files for node in _assertions(root / file))


@contextmanager
def _falsified(root: Path, files: Sequence[str], test: str) -> Iterator[None]:
    """Temporarily rewrite each assertion of `test` in these files, so that it fails if it runs."""
    saved = {
        root / file: (root / file).read_bytes() for file in files if _tests(root, [file])[test]
    }
    try:
        for path, source in saved.items():
            module = ast.parse(source)
            for node in ast.walk(module):
                if isinstance(node, ast.Assert) and ast.unparse(node.test) == test:
                    node.test = ast.Constant(False)
            path.write_text(ast.unparse(module), encoding="utf-8")
        yield
    finally:
        for path, source in saved.items():
            path.write_bytes(source)


def lost(
    base: Path, candidate: Path, changed: Sequence[str], loaded: set[str], fails: Fails
) -> str:
    """Describe an assertion that is gone or no longer runs. One may move to any changed file."""
    sources = [file for file in changed if file.endswith(".py")]
    before = _tests(base, [file for file in sources if file in loaded])
    if gone := before - _tests(candidate, sources):
        return "; ".join(f"`assert {test}` is gone" for test in list(gone)[:5])

    def runs(root: Path, test: str) -> bool:
        with _falsified(root, sources, test):
            return fails(root)

    idle = (test for test in list(before)[:MAX_TRIED] if not runs(candidate, test))
    return next((f"`assert {test}` no longer runs" for test in idle if runs(base, test)), "")
