"""Keeps what plain roles print, with its tick. A process's host keeps its own."""

from __future__ import annotations

import io
from contextlib import redirect_stderr, redirect_stdout

from worldline.kernel.kernel import Kernel
from worldline.model.effects import Emit
from worldline.model.inputs import Input

Printed = list[tuple[int, str, str]]  # Each tick, role and line.


def keep_printed(kernel: Kernel, printed: Printed) -> None:
    def call(role: str, given: Input, emit: Emit) -> None:
        host, text = kernel.hosts[role], io.StringIO()
        if host.is_process:
            return host.handle(given, emit)
        try:
            with redirect_stdout(text), redirect_stderr(text):
                host.handle(given, emit)
        finally:
            printed.extend((kernel.now, role, line) for line in text.getvalue().splitlines())

    kernel.injector.caller = call
