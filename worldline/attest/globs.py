"""Validate and match the paths and globs of a policy."""

from __future__ import annotations

import fnmatch
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ESCAPE = re.compile(r"\\([][*?{}!# ])")


def from_top(path: str) -> str:
    """Write a path as git does: from the top of the repository, which is itself `.`."""
    return posixpath.normpath(path.strip().replace("\\", "/").lstrip("/"))


def mistake(pattern: str) -> str | None:
    """Say why a pattern can name no path in a repository, and what to write in its place."""
    path = from_top(pattern)
    if any(unicodedata.category(character) in ("Cc", "Cf") for character in pattern):
        return (
            "holds an invisible character. In double quotes, TOML reads a backslash as an escape. "
            "Write / between folders."
        )
    if not pattern.strip():
        return "is blank. Remove it."
    if path.startswith("!"):
        return "starts with !, but no pattern can undo another. List only the paths that you mean."
    if re.match(r"(\.\.|~|[A-Za-z]:)(/|$)", path) or _names_a_checkout(pattern.strip()):
        return "is not a path from the top of the repository. Write it from there."
    if ".git" in path.casefold().split("/"):
        return "is inside .git, which no commit can change. Remove it."
    return None


def _names_a_checkout(pattern: str) -> bool:
    """Whether a leading / means this machine's root, and not the top of the repository."""
    if not pattern.startswith("/"):
        return False
    first = from_top(pattern).partition("/")[0]
    folders = (str(folder) for folder in (Path(pattern), *Path(pattern).parents[:-1]))
    return any(
        posixpath.exists(f"{top}/.git") and not posixpath.exists(f"{top}/{first}")
        for top in folders
    )


def matching(paths: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """Return the paths that match. A pattern's * also matches /, and a folder covers its files."""
    globs = {glob for pattern in patterns for glob in _readings(_folded(pattern))}
    globs |= {f"{glob}/*" for glob in globs}
    return [path for path in paths if any(fnmatch.fnmatchcase(_folded(path), g) for g in globs)]


def _folded(text: str) -> str:
    """Normalize case and accents, which some file systems ignore."""
    return unicodedata.normalize("NFC", text).casefold()


def _readings(pattern: str) -> Iterator[str]:
    """Give each glob for `fnmatch` that the pattern may mean.

    A backslash may separate folders or escape a character, and brackets may be part of a name.
    """
    yield re.sub(r"[\[*?]", r"[\g<0>]", pattern)
    for spelling in {pattern, _ESCAPE.sub(r"[\1]", pattern).replace("[!]", "!")}:
        for glob in _expanded(from_top(spelling)):
            yield "*" if glob == "." else glob.replace("[^", "[!")
            yield glob.replace("[", "[[]")


def _expanded(glob: str) -> set[str]:
    """Expand `{a,b}`, and let `**/` stand for no folder too."""
    found, queue = set(), [glob]
    while queue:
        if (glob := queue.pop()) not in found:
            found.add(glob)
            if braces := _ALTERNATIVES.search(glob):
                before, after = glob[: braces.start()], glob[braces.end() :]
                queue += [from_top(before + word.strip() + after) for word in braces[1].split(",")]
            else:
                stars = re.finditer(r"(?<![^/])\*\*/", glob)
                queue += [glob[: star.start()] + glob[star.end() :] for star in stars]
    return found
