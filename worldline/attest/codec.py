"""The codec between the checker and a worker, which knows only the scenario's own classes."""

from __future__ import annotations

import sys

from worldline.hosts.remote.codec import OWN_BODIES, Codec, loaded_class
from worldline.model.sources import is_user_file
from worldline.run.loader import PACKAGE_PREFIX

MAX_MESSAGE_BYTES = 8 << 20


class TreeCodec(Codec):
    """Each side imports the scenario's folder under a name of its own, so that is left out."""

    is_exact = True

    def __init__(self, package: str) -> None:
        super().__init__()
        self.package = package  # What the scenario's folder is imported as, on this side.

    def module_name(self, module: str) -> str:
        return relative_name(module)

    def module(self, name: str) -> str:
        return self.package + name if name.startswith(".") else name

    def find(self, module: str, name: str) -> type | None:
        file = getattr(sys.modules.get(self.module(module)), "__file__", None)
        if module not in OWN_BODIES and not is_user_file(file or "<string>"):
            return None
        found = loaded_class(self.module(module), name)
        return found if found and found.__module__ == self.module(module) else None


def relative_name(module: str) -> str:
    return "." + module.partition(".")[2] if module.startswith(PACKAGE_PREFIX) else module
