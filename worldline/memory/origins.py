"""Tells whether a class or a function is the user's, a trusted module's, or a library's."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from enum import Enum, auto
from io import BytesIO, StringIO
from pathlib import PurePath, PurePosixPath
from threading import Lock, RLock
from types import FunctionType, ModuleType
from typing import Any

from worldline.model.sources import is_user_file


class Origin(Enum):
    USER = auto()  # Its code is read, and what it names is followed.
    TRUSTED = auto()  # It keeps no state between calls, apart from the objects that it is given.
    LIBRARY = auto()  # It may keep state anywhere.


# The clock and the global random generator are here because `machine/ambient.py` notes each use.
_TRUSTED = frozenset(
    """
    abc array base64 binascii bisect blake2 builtins cmath collections contextlib copy dataclasses
    datetime decimal enum fractions functools future__ graphlib hashlib heapq hmac ipaddress
    itertools json logging math md5 numbers operator pickle posixpath pprint queue random re reprlib
    secrets sha1 sha2 sha256 sha3 sha512 statistics string struct textwrap time traceback types
    typing unicodedata urllib.parse uuid worldline zlib
    """.split()
)
# These come from modules that can also write files or start threads.
_TRUSTED_PARTS = (
    PurePath,
    PurePosixPath,
    StringIO,
    BytesIO,
    os.urandom,
    Lock,
    RLock,
    type(Lock()),
    type(RLock()),
)
_TRUSTED_IDS = frozenset(map(id, _TRUSTED_PARTS))


def of_module(name: str) -> Origin:
    """The origin of a module, which need not be loaded yet."""
    module = sys.modules.get(name)
    if module is not None:
        path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    else:
        path = _path_of_unloaded(name.partition(".")[0])
    return _of_path(name, path)


@functools.lru_cache(maxsize=4096)
def _of_path(name: str, path: str) -> Origin:
    if is_user_file(path) if path else name.partition(".")[0] not in sys.stdlib_module_names:
        return Origin.USER
    trusted = name in _TRUSTED or name.partition(".")[0].lstrip("_") in _TRUSTED
    return Origin.TRUSTED if trusted else Origin.LIBRARY


def _path_of_unloaded(name: str) -> str:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return ""
    return spec.origin if spec is not None and spec.origin and spec.has_location else ""


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it."""
    return function.__code__.co_qualname.startswith("__create_fn__") or str(
        function.__globals__.get("__name__")
    ).startswith("namedtuple_")


def origin_of(value: Any) -> Origin:
    """The origin of a module, a class or a function."""
    if isinstance(value, ModuleType):
        return of_module(value.__name__)
    if id(value) in _TRUSTED_IDS:
        return Origin.TRUSTED
    if type(value) is FunctionType:
        path = value.__code__.co_filename
        if is_generated(value):
            return Origin.TRUSTED
        if is_user_file(path) or path == "<string>":
            return Origin.USER
        # A wrapper takes the `__module__` of what it wraps, so the globals say whose it is.
        return of_module(str(value.__globals__.get("__name__")))
    name = str(getattr(value, "__module__", None) or "builtins")
    found = of_module(name)
    if found is Origin.TRUSTED and isinstance(value, type) and _made_at_run_time(value, name):
        return Origin.USER
    return found


def _made_at_run_time(cls: type, module: str) -> bool:
    """`make_dataclass`, `exec` and the like name a module that does not hold the class."""
    immutable = cls.__flags__ & 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
    outer = cls.__qualname__.partition(".")[0]
    return not immutable and not hasattr(sys.modules.get(module), outer)
