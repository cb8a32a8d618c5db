"""Find the changes that a repair may not make."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from worldline.attest.git import REGULAR, Tree
from worldline.attest.globs import matching

PROTECTED_MODULES = ("scenario", "invariants", "events")
ALWAYS = (
    "policy.toml", "*/policy.toml", "*.pem", "evidence.wlb",  # the policy, its key and revocations
    ".github", ".gitlab", ".gitlab-ci.yml", ".ci", "*.gitattributes", ".gitmodules",  # the pipeline
    "worldline", "worldline.py", "*/worldline", "*/worldline.py",  # the kernel
    "*.pyc", "*.pth", "*.so", "*sitecustomize.py", "*usercustomize.py",  # code that hides
)  # fmt: skip


def _imports(file: Path, roots: Iterable[Path]) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = getattr(node, "module", None) or ""
            level = getattr(node, "level", 0)
            for root in [file.parents[level - 1]] if level else roots:
                for name in (prefix, *(f"{prefix}.{alias.name}" for alias in node.names)):
                    stem = root.joinpath(*name.split("."))
                    yield from (
                        p for p in (Path(f"{stem}.py"), stem / "__init__.py") if p.is_file()
                    )


def own_files(entry: str) -> list[str]:
    """Return a scenario's file, and the files beside it for its invariants and its events."""
    folder = PurePosixPath(entry).parent
    return [entry, *(str(folder / f"{name}.py") for name in PROTECTED_MODULES[1:])]


def judging_files(
    root: Path, entry: str, roots: Sequence[str], role_files: Collection[Path]
) -> set[str]:
    """Return the scenario's own files and all that they import, stopping at the roles' files."""
    homes = [(root / entry).parent, *(root / each for each in roots)]
    found: set[Path] = set()
    queue = [root / file for file in own_files(entry)]
    while queue:
        file = queue.pop()
        if file not in found and file.is_relative_to(root):
            found.add(file)
            imported = _imports(file, homes) if file.is_file() else ()
            queue += [path for path in imported if path not in role_files]
    return {file.relative_to(root).as_posix() for file in found}


def shadows(base: Tree, candidate: Tree, roots: Sequence[str]) -> list[str]:
    """Return the added files that could be imported in place of one of the base's modules."""

    def homes(paths: Iterable[str]) -> Iterator[tuple[str, str, str]]:
        for path in (PurePosixPath(path) for path in paths if path.endswith(".py")):
            for root in (root for root in roots if path.is_relative_to(root)):
                yield path.relative_to(root).parts[0].removesuffix(".py"), root, str(path)

    known = {(name, root) for name, root, _ in homes(base)}
    kept = {(name, root) for name, root, _ in homes(base.keys() & candidate.keys())}
    return sorted(
        {
            path
            for name, root, path in homes(candidate.keys() - base.keys())
            if (name, root) not in known and any((name, other) in kept for other in roots)
        }
    )


def violations(
    changed: list[str], base: Tree, candidate: Tree, judging: set[str], folder: str
) -> list[str]:
    # A package of the same name would be imported in a module's place.
    packages = [file.removesuffix(".py") for file in judging]
    touched = {*matching(changed, ALWAYS), *matching(changed, [*judging, *packages])}
    regressions = PurePosixPath(folder, "regressions")
    for path in changed:
        is_link = path in candidate and candidate[path][0] not in REGULAR
        if is_link or (path in base and PurePosixPath(path).is_relative_to(regressions)):
            touched.add(path)
    return sorted(touched)
