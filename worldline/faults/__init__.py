"""One file for each kind of fault: where it may strike, its amounts, effect, JSON and words."""

import importlib
import pkgutil

# Defining a kind registers it, so a new file here needs no other change.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
