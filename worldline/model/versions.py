"""The interpreters whose internals Worldline knows.

`machine/` writes into CPython's own structures, and `memory/` reads its bytecode. On any other
interpreter, the first could crash and the second could give a false proof. So each of those
packages calls `require_known` before any of its modules loads.
"""

from __future__ import annotations

import sys

from worldline.model.errors import InputError

KNOWN = ("3.11", "3.12", "3.13", "3.14", "3.15")  # Of CPython, oldest first.


def require_known() -> None:
    """Raise InputError unless this interpreter is a known one, in a mode that works."""
    if (found := _unknown_interpreter()) is not None:
        raise InputError(
            f"Worldline does not support {found}. It needs CPython {KNOWN[0]} to {KNOWN[-1]}, in "
            "a build that is not free-threaded. Install it in an environment of one of those."
        )
    # Worldline's modules save the real functions as they load, so none may load inside a world.
    if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
        raise InputError(
            "Worldline cannot run with every import lazy. Unset PYTHON_LAZY_IMPORTS, or leave out "
            "-X lazy_imports=all. The `lazy` keyword works."
        )


def _unknown_interpreter() -> str | None:
    """Name this interpreter, or give None if it is known."""
    major, minor, _, level, _ = sys.version_info
    version = f"{major}.{minor}"
    if sys.implementation.name != "cpython":
        return f"{sys.implementation.name} {version}"
    if version not in KNOWN:
        return f"CPython {version}"
    if "t" in getattr(sys, "abiflags", ""):
        return f"the free-threaded build of CPython {version}"
    if level in ("alpha", "beta"):  # Bytecode can change until the first release candidate.
        return f"the {level} releases of CPython {version}"
    return None
