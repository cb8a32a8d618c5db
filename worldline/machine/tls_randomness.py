"""Seeds the OpenSSL that `ssl` uses, so that a command which is run again writes the same bytes.

https://docs.openssl.org/3.0/man3/RAND_set_rand_method/
"""

from __future__ import annotations

import _ssl
import ctypes
import os
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, c_int, c_void_p
from random import Random
from typing import NamedTuple

from worldline.machine import ambient
from worldline.machine.native import Change, original
from worldline.model.effects import Effect, Send
from worldline.model.segments import Encrypted

_real_urandom = original(os.urandom)
# A Python that has OpenSSL linked into it may hide the function.
_set_method = getattr(ctypes.CDLL(getattr(_ssl, "__file__", None)), "RAND_set_rand_method", None)


def can_repeat(effects: Iterable[Effect]) -> bool:
    """Whether a process would write the same ciphertext if it had the same inputs again."""
    sent = (effect.body for effect in effects if type(effect) is Send)
    return _set_method is not None or not any(type(body) is Encrypted for body in sent)


def _fill(out: int, size: int) -> int:
    if (thread := ambient.state.thread) is None:
        data = _real_urandom(size)
    else:
        is_importing = ambient.is_importing()
        random = Random(ambient.IMPORT_SEED) if is_importing else thread.process.tls_generator
        data = random.randbytes(size)
    ctypes.memmove(out, data, size)
    return 1


_FILL, _IS_SEEDED = CFUNCTYPE(c_int, c_void_p, c_int)(_fill), CFUNCTYPE(c_int)(lambda: 1)
_fills, _is_seeded = ctypes.cast(_FILL, c_void_p), ctypes.cast(_IS_SEEDED, c_void_p)
# A `RAND_METHOD`: seed, bytes, cleanup, add, pseudorand and status.
_METHOD = (c_void_p * 6)(None, _fills, None, None, _fills, _is_seeded)


class _Method(NamedTuple):
    set_method: Callable[[object], object]

    def apply(self) -> None:
        self.set_method(_METHOD)

    def undo(self) -> None:
        self.set_method(None)


def changes() -> list[Change]:
    return [] if _set_method is None else [_Method(_set_method)]
