"""Sets up the interpreter for the user's code while a world runs."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from worldline.kernel.host import Lost
from worldline.machine import ambient
from worldline.run.folders import Folders
from worldline.run.template import Template


@contextmanager
def inside_world(template: Template, folders: Folders) -> Iterator[None]:
    """Confine writes to files, and patch the standard library if the world has processes."""
    was_running, ambient.state.running = ambient.state.running, True
    # The garbage collector would scan the growing log again and again. In a process, a finalizer
    # that ran at an odd moment could also close a connection.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        if template.origin is not None:  # Its roles use nothing that can reach a file.
            yield
        elif template.plan.has_processes and not was_running:
            with folders.confining(), template.machine.entered():
                yield
        else:
            with folders.confining():
                yield
    except Lost as lost:
        raise lost.args[0] from None
    finally:
        ambient.state.running = was_running
        if was_collecting:
            gc.enable()
