"""Finding a scenario by its bundled name, its folder, or its file and function."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType

from worldline.api.scenario import Scenario
from worldline.model.errors import InputError, is_user_file, misuse, origin, suggest, summary
from worldline.model.files import PathLike
from worldline.sim import ambient

_PACKAGE = Path(__file__).parent
PACKAGE_PREFIX = "_worldline_"
_siblings: dict[str, Path] = {}  # Top-level modules that came from a scenario's folder.


def bundled_folder(name: str) -> Path:
    """`scenarios` or `genomes`: inside the package in a wheel, beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def bundled() -> dict[str, Path]:
    """Each bundled scenario's file, by name."""
    root = bundled_folder("scenarios")
    found = {path.parent.name: path for path in root.glob("*/scenario.py")}
    for path in (*root.glob("*.py"), *root.glob("*/*.py")):
        if path.parent.name not in found and "@wl.scenario" in path.read_text(encoding="utf-8"):
            found[path.stem] = path
    return dict(sorted(found.items()))


def catalogue() -> list[dict[str, object]]:
    """What `worldline list` shows. It reads the files, and runs none."""
    entries: list[dict[str, object]] = []
    for name, path in bundled().items():
        text = path.read_text(encoding="utf-8")
        functions = re.findall(r"^@wl\.scenario.*?^def (\w+)", text, re.MULTILINE | re.DOTALL)
        entries.append(
            {
                "name": name,
                "has_fixed": "fixed" in functions,
                "variants": [f for f in functions if f not in (name, "fixed")],
                "about": text.partition("\n")[0].strip('"'),
            }
        )
    return entries


def locate(spec: str) -> tuple[Path, str | None]:
    """The file that SCENARIO names, and the function if it names one."""
    where, colon, function = spec.rpartition(":")
    if not colon or not function.isidentifier():
        where, function = spec, ""
    path = Path(where).expanduser()
    if path.is_dir() and (path / "scenario.py").is_file():
        return (path / "scenario.py").resolve(), function or None
    if path.is_file() and path.suffix == ".py":
        return path.resolve(), function or None
    names = bundled()
    if where in names:
        return names[where], function or None
    if path.is_dir():
        raise InputError(f"the folder {where} has no scenario.py. Add one, or name a file.")
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no Python file or scenario folder {where}. Check the path.")
    raise InputError(
        f"there is no scenario {where!r}. {suggest(where, names)} `worldline list` shows them all."
    )


def load(spec: PathLike | Scenario) -> Scenario:
    if isinstance(spec, Scenario):
        return spec
    if callable(spec):
        raise misuse(f"{spec.__name__} is not a scenario. Decorate it with @wl.scenario.")
    path, function = locate(str(spec))
    title = path.parent.name if path.name == "scenario.py" else path.stem
    found = {k: v for k, v in vars(import_file(path)).items() if isinstance(v, Scenario)}
    chosen = function or _default(found, title, path)
    if chosen not in found:
        raise InputError(f"{path.name} has no scenario {chosen!r}. {suggest(chosen, found)}")
    name = title if function in (None, title) else f"{title}:{function}"
    return dataclasses.replace(found[chosen], name=name, spec=f"{path}:{chosen}")


def _default(found: dict[str, Scenario], title: str, path: Path) -> str:
    if not found:
        raise InputError(f"{path.name} has no scenario. Decorate a function with @wl.scenario.")
    broken = [name for name in found if name != "fixed"] or list(found)
    if title in found:
        return title
    if len(broken) > 1:
        raise InputError(
            f"{path.name} has several scenarios: {', '.join(found)}. "
            f"Name one, as in {path.name}:{broken[0]}."
        )
    return broken[0]


class _SourceOnly(importlib.machinery.SourceFileLoader):
    """A .pyc is trusted by size and whole second, so it can outlive a quick edit."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError("bytecode is neither read nor written")


def open_folder(folder: Path) -> str:
    """Make a folder importable afresh, both as `from .roles import` and as `from roles import`."""
    package = PACKAGE_PREFIX + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    for name in [n for n in sys.modules if n.partition(".")[0] in (package, *_siblings)]:
        del sys.modules[name]
    sys.path[:] = [str(folder), *(p for p in sys.path if Path(p) not in _siblings.values())]
    _siblings.clear()
    _siblings[package] = folder
    importlib.invalidate_caches()
    finder = importlib.machinery.FileFinder(
        str(folder),
        (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        (_SourceOnly, [".py"]),
    )
    sys.path_importer_cache[str(folder)] = finder
    sys.modules[package] = ModuleType(package)
    sys.modules[package].__path__ = [str(folder)]
    return package


def import_file(path: Path) -> ModuleType:
    folder = path.parent
    name = f"{open_folder(folder)}.{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path, loader=_SourceOnly(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    before = set(sys.modules)
    try:
        spec.loader.exec_module(module)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        where = origin(error) or path.name
        raise misuse(f"{summary(error)}. Mend it there, and run again.", where) from error
    finally:
        ambient.rescan()
        for added in set(sys.modules) - before:
            file = getattr(sys.modules[added], "__file__", None)
            if file and "." not in added and Path(file).parent == folder:
                _siblings[added] = folder
    return module


def imported_files() -> list[Path]:
    """The Python source of every module now loaded."""
    names = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    return sorted(Path(name) for name in names if isinstance(name, str) and name.endswith(".py"))


def source_digest() -> str:
    """Changes when the user's loaded code does. It tells a stale journal from a good one."""
    total = hashlib.sha256()
    for file in imported_files():
        if is_user_file(str(file)) and file.is_file():
            total.update(file.read_bytes())
    return total.hexdigest()
