"""One file for each kind of fault: where it may strike, its amounts, effect, JSON and words."""

import functools
import importlib
import pkgutil

from worldline.model.faults import KINDS, Fault


@functools.cache
def every_kind() -> dict[str, type[Fault]]:
    """Defining a kind registers it, so a new file here needs no other change."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return KINDS
