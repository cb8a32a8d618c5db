"""The files on a process's disk, as plain data."""

from __future__ import annotations

from typing import NamedTuple

FILE, FOLDER, LINK = "file", "folder", "link"
TOPS = ("", "../home", "../tmp")  # The folders that are always there, named from the first.
LOST = " (lost)"  # In a schedule's `keeps`, it follows a change that would be kept otherwise.

Node = tuple[int, str]  # An inode, and which of the three kinds it is.
# An inode, its mode, and when it was last read, modified and changed, in nanoseconds. Last
# comes its size if it ends in a long run of zeros, which its content leaves out, or else 0.
Status = tuple[int, int, int, int, int, int]
Tree = tuple[tuple[str, int, str, bytes], ...]  # Each path, its node and its content, in order.


class Boot(NamedTuple):
    """The files that a process starts with."""

    tree: Tree = ()
    unused_inode: int = 1
    statuses: tuple[Status, ...] = ()


FIRST_BOOT = Boot()
