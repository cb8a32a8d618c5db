"""A call that can stop in the middle, and go on later or never. It runs on a greenlet."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from greenlet import getcurrent, greenlet


class _Idle(threading.local):
    """Most calls end without stopping, and a new greenlet costs several times what one does."""

    worker: greenlet | None = None


_idle = _Idle()


def _work(job: Callable[[], None]) -> None:
    while True:
        job()
        del job
        _idle.worker = getcurrent()
        job = stop()


def stop() -> Callable[[], None]:
    """From inside a call, return to whoever started or resumed it."""
    parent = getcurrent().parent
    assert parent is not None
    job: Callable[[], None] = parent.switch()
    return job


def start(job: Callable[[], None]) -> greenlet | None:
    """Gives the call if it stopped, and None if it ended."""
    worker, _idle.worker = _idle.worker or greenlet(_work), None
    worker.gr_context = getcurrent().gr_context
    return resume(worker, job)


def resume(call: greenlet, *arguments: object) -> greenlet | None:
    call.parent = getcurrent()
    call.switch(*arguments)
    return None if _idle.worker is call else call


def unwind(call: greenlet) -> None:
    """Free a call that stopped. That runs its `finally` blocks."""
    while call and _idle.worker is not call:
        call.parent = getcurrent()
        with suppress(Exception):
            call.throw()
