"""Finds and loads a scenario by its bundled name, its folder, or its file and function."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from worldline.api.scenario import DEFAULT_CASE, Scenario
from worldline.machine import ambient, file_events
from worldline.model.errors import InputError, is_finding, misuse, origin, suggest, summary
from worldline.model.files import PathLike
from worldline.model.sources import is_user_file
from worldline.run import assertions, folders
from worldline.run.marked import without_pytest

_PACKAGE = Path(__file__).parents[1]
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
    where, colon, function = spec.replace(".py::", ".py:").rpartition(":")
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
    title = _title(path)
    with file_events.recording() as seen:
        names = vars(import_file(path))
    found = {k: v for k, v in names.items() if isinstance(v, Scenario)}
    if function in names and (test := without_pytest(names[function])) is not None:
        found[function or ""] = test
    chosen = function or _default(found, title, path)
    if chosen not in found:
        raise InputError(f"{path.name} has no scenario {chosen!r}. {suggest(chosen, found)}")
    name = _name(path, function)
    scenario = dataclasses.replace(found[chosen], name=name, spec=f"{path}:{chosen}", folders={})
    for folder in seen.made:
        folders.claim(scenario, folder)
    return scenario


def spec_of(named: Scenario | PathLike, scenario: Scenario) -> str:
    """How to name the scenario in a command."""
    if not isinstance(named, Scenario):
        return os.fspath(named)
    code = scenario.function.__code__
    return scenario.spec or f"{os.path.relpath(code.co_filename)}:{code.co_name}"


def unloaded(spec: PathLike) -> Scenario:
    """A placeholder for a scenario whose import ran out of time, so that its run has a name."""
    path, function = locate(str(spec))

    def declare(world: object) -> None:
        raise InputError(f"{path.name} was not imported.")

    declare.__code__ = declare.__code__.replace(co_filename=str(path), co_firstlineno=1)
    return Scenario(declare, {DEFAULT_CASE: {}}, None, _name(path, function))


def _title(path: Path) -> str:
    return path.parent.name if path.name == "scenario.py" else path.stem


def _name(path: Path, function: str | None) -> str:
    return _title(path) if function in (None, _title(path)) else f"{_title(path)}:{function}"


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
    """Ignores .pyc files. Their check, by size and whole second, can miss a quick edit."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError("bytecode is neither read nor written")


class _FolderFinder(importlib.machinery.FileFinder):
    """A file such as `queue.py` in a scenario's folder hides a module from the user's code only."""

    def __init__(self, folder: str) -> None:
        extensions = importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES
        super().__init__(folder, extensions, (_SourceOnly, [".py"]))

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> Any:
        spec = super().find_spec(fullname, target)
        if spec is None or "." in fullname or _is_imported_by_user():
            return spec
        elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != self.path]
        return None if importlib.machinery.PathFinder.find_spec(fullname, elsewhere) else spec


def _is_imported_by_user() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)


def _package_root(folder: Path) -> Path | None:
    """The folder that holds the outermost package which `folder` is part of."""
    packages = [f for f in (folder, folder.parent) if (f / "__init__.py").is_file()]
    if not packages or folder.is_relative_to(bundled_folder("scenarios")):
        return None
    top = packages[-1]
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    parts = folder.relative_to(top.parent).parts
    if not all(part.isidentifier() for part in parts) or top.name in sys.stdlib_module_names:
        return None
    loaded = getattr(sys.modules.get(top.name), "__file__", None)
    is_taken = loaded and top.name not in _siblings and Path(loaded).resolve().parent != top
    return None if is_taken else top.parent


def open_folder(folder: Path) -> str:
    """Make a folder importable afresh, both as `from .roles import` and as `from roles import`.

    Returns the name of its package: its real one, if it is part of a package.
    """
    root = _package_root(folder)
    package = PACKAGE_PREFIX + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    for name in [n for n in sys.modules if n.partition(".")[0] in (package, *_siblings)]:
        del sys.modules[name]
    sys.path[:] = [str(folder), *(p for p in sys.path if Path(p) not in _siblings.values())]
    _siblings.clear()
    _siblings[package] = folder
    importlib.invalidate_caches()
    sys.path_importer_cache[str(folder)] = _FolderFinder(str(folder))
    if root is None:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]
        return package
    parts = folder.relative_to(root).parts
    if parts[0] not in sys.modules:  # A package that the caller has imported is left as it is.
        _siblings[parts[0]] = folder
        for part in (folder, *folder.parents)[: len(parts)]:
            sys.path_importer_cache[str(part)] = _FolderFinder(str(part))
        _execute(parts[0], root / parts[0] / "__init__.py")
    return ".".join(parts)


def _execute(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path, loader=_SourceOnly(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_file(path: Path) -> ModuleType:
    folder, before = path.parent, set(sys.modules) - set(_siblings)
    assertions.turn_on()
    try:
        package = open_folder(folder)
        importlib.import_module(package)
        return _execute(f"{package}.{path.stem.replace('.', '_')}", path)
    except BaseException as error:
        if not is_finding(error):
            raise
        where = origin(error) or path.name
        raise misuse(f"{summary(error)}. Mend it there, and run again.", where) from error
    finally:
        ambient.rescan()
        for added in set(sys.modules) - before:
            file = getattr(sys.modules[added], "__file__", None)
            if file and "." not in added and Path(file).parent == folder:
                _siblings[added] = folder


def package_of(scenario: Scenario) -> str:
    """The name of the package that a loaded scenario's folder was imported as."""
    return scenario.function.__module__.rpartition(".")[0]


def imported_files() -> list[Path]:
    """The Python source of every module now loaded."""
    names = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    return sorted(Path(name) for name in names if isinstance(name, str) and name.endswith(".py"))


def source_digest() -> str:
    """Changes when the user's loaded code does, or an environment variable that it names."""
    total = hashlib.sha256()
    for file in imported_files():
        if is_user_file(str(file)) and file.is_file():
            source = file.read_bytes()
            named = sorted(set(re.findall(rb"[\"'](\w+)[\"']", source)) & os.environb.keys())
            total.update(source + b"\0".join(os.environb[name] for name in named))
    return total.hexdigest()
