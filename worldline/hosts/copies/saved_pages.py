"""The first contents of the pages that a copy has changed, kept so that they can be put back."""

from __future__ import annotations

import ctypes
import errno
import mmap
from array import array
from typing import Any

from worldline.hosts.copies.spans import Span, size_of, without
from worldline.hosts.native.memory import MAX_VECTORS

MAX_SAVED_BYTES = 64 << 20

_Vector = ctypes.c_size_t * 2  # `struct iovec`


class SavedPages:
    def __init__(self, source: int) -> None:
        """`source` is the id of a process whose pages never change."""
        self._source, self._libc = source, ctypes.CDLL(None)
        self._buffer = mmap.mmap(-1, MAX_SAVED_BYTES, mmap.MAP_PRIVATE)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        self._spans: list[Span] = []  # In the order of their contents in the buffer.
        self._asked: list[Span] = []
        self._batches: list[tuple[Any, Any]] = []

    def put_back(self, pid: int, spans: list[Span]) -> None:
        """Write these pages to a process, with all that were asked for before."""
        if spans is not self._asked:
            self._save(without(spans, sorted(self._spans)))
            self._asked = spans
        for batch in self._batches:
            _transfer(self._libc.process_vm_writev, pid, *batch)

    def _save(self, spans: list[Span]) -> None:
        used = size_of(self._spans)
        if used + size_of(spans) > MAX_SAVED_BYTES:
            raise OSError(errno.ENOMEM, "too many pages have changed")
        for batch in _batches(self._address + used, spans):
            _transfer(self._libc.process_vm_readv, self._source, *batch)
        self._spans += spans
        self._batches = _batches(self._address, self._spans)

    def close(self) -> None:
        self._buffer.close()


def _batches(address: int, spans: list[Span]) -> list[tuple[Any, Any]]:
    """For each call: a vector for the buffer from `address` on, and those of the spans."""
    batches = []
    for first in range(0, len(spans), MAX_VECTORS):
        part = spans[first : first + MAX_VECTORS]
        words = array("Q", [word for start, end in part for word in (start, end - start)])
        size = sum(words[1::2])
        batches.append((_Vector(address, size), (_Vector * len(part)).from_buffer(words)))
        address += size
    return batches


def _transfer(call: Any, pid: int, ours: Any, theirs: Any) -> None:
    one, count, flags = map(ctypes.c_ulong, (1, len(theirs), 0))
    if call(pid, ours, one, theirs, count, flags) != ours[1]:
        raise OSError(errno.EFAULT, "a page cannot be copied")
