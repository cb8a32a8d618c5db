"""Whose a source file is: Worldline's, the standard library's, a library's, or the user's."""

from __future__ import annotations

import functools
import os
import site

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_BUNDLED = _PACKAGE + "scenarios" + os.sep
_STDLIB = os.path.dirname(os.__file__) + os.sep


def is_own_file(path: str) -> bool:
    return path.startswith(_PACKAGE) and not path.startswith(_BUNDLED)


@functools.lru_cache(maxsize=8192)
def is_engine_file(path: str) -> bool:
    """Whether `path` is Worldline's own code or the standard library."""
    if path.startswith(_PACKAGE):
        return is_own_file(path)
    return path.startswith("<frozen") or (path.startswith(_STDLIB) and _installer(path) is None)


@functools.lru_cache(maxsize=8192)
def is_user_file(path: str) -> bool:
    """A library is what a package installer put in place, from anywhere but a local folder."""
    if path.startswith(_BUNDLED):
        return True
    if is_engine_file(path) or path == "<string>" or _is_console_script(path):
        return False
    return _installer(path) != "a library"


def _is_console_script(path: str) -> bool:
    """An installer writes each beside the interpreter, with no suffix."""
    folder, name = os.path.split(path)
    return bool(folder) and "." not in name and os.path.exists(os.path.join(folder, "python"))


def _installer(path: str) -> str | None:
    """Whether the file was installed as "a library" or from "a folder". None if it was not."""
    folder, name = os.path.split(path)
    while name and folder and folder + os.sep != _STDLIB:
        if (found := _installed_in(folder).get(name)) is not None:
            return found
        folder, name = os.path.split(folder)
    return None


@functools.lru_cache(maxsize=4096)
def _installed_in(folder: str) -> dict[str, str]:
    """The files and folders directly in `folder` that an installed distribution lists."""
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    records = [os.path.join(folder, name) for name in names if name.endswith(".dist-info")]
    if not records:
        return {}
    from_folders = [
        record for record in records if '"dir_info"' in _text(record, "direct_url.json")
    ]
    # An interpreter's own site folder holds nothing else, so its lists need not be read.
    is_site = folder in (*site.getsitepackages(), site.getusersitepackages())
    found = dict.fromkeys(names if is_site else _listed(records), "a library")
    return found | dict.fromkeys(_listed(from_folders), "a folder")


def _listed(records: list[str]) -> set[str]:
    lines = (line for record in records for line in _text(record, "RECORD").splitlines())
    return {line.partition(",")[0].partition("/")[0] for line in lines}


def _text(record: str, name: str) -> str:
    try:
        with open(os.path.join(record, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
