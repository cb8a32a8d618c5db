"""An app's manifest: a TOML file that gives its name, its version and the most that it may do."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

RIGHTS = ("read", "modify", "create", "delegate", "revoke", "snapshot", "restore")
KEYS = ("name", "version", "rights")


class BadManifest(ValueError):
    pass


@dataclass(frozen=True)
class Manifest:
    name: str
    version: str
    rights: frozenset[str]


def read_manifest(path: Path) -> Manifest:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadManifest(f"{path.name} cannot be read as TOML in UTF-8: {error}") from None
    name, version, rights = map(table.get, KEYS)
    if unknown := sorted(table.keys() - KEYS):
        problem = f"{unknown[0]!r} is no key. Use {', '.join(KEYS)}"
    elif name != path.stem:
        problem = f'an app is named after its file. Write name = "{path.stem}"'
    elif not isinstance(version, str) or not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version):
        problem = 'a version is three numbers in quotes. Write it as in version = "1.0.0"'
    elif not isinstance(rights, list):
        problem = 'rights are a list. Write them as in rights = ["read"]'
    elif strange := [right for right in rights if right not in RIGHTS]:
        problem = f"{strange[0]!r} is no right. Use {', '.join(RIGHTS)}"
    else:
        return Manifest(path.stem, version, frozenset(rights))
    raise BadManifest(f"{path.name}: {problem}.")


def read_manifests(folder: Path) -> dict[str, Manifest]:
    return {path.stem: read_manifest(path) for path in sorted(folder.glob("*.toml"))}
