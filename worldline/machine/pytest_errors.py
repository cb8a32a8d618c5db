"""Notes each error that `pytest.fail` or `pytest.skip` makes in a process, as for an `assert`.

A server or a pool may catch one, and the test would then pass.
"""

from __future__ import annotations

import sys
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change


def changes() -> list[Change]:
    if (pytest := sys.modules.get("pytest")) is None:
        return []
    return [_noting(pytest.fail.Exception), _noting(pytest.skip.Exception)]


def _noting(cls: Any) -> Change:
    real_init = cls.__init__

    def init(error: BaseException, *args: Any, **kwargs: Any) -> None:
        real_init(error, *args, **kwargs)
        if state.thread is not None:
            state.thread.process.assertions.append(error)

    return Attributes(cls, __init__=init)
