"""An epoll(7) instance."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from select import EPOLLET, EPOLLONESHOT, POLLERR, POLLHUP, POLLIN

from worldline.hosts.native.descriptions import Description
from worldline.kernel.tcp.endpoint import error

Key = tuple[int, Description]  # An interest outlives its descriptor, if the file is still open.


@dataclass(slots=True)
class _Interest:
    events: int
    data: int
    reported: int = -1  # The file's count of changes when it was last reported.
    is_spent: bool = False


class Epoll(Description):
    def __init__(self) -> None:
        super().__init__()
        self._interests: dict[Key, _Interest] = {}

    def add(self, key: Key, events: int, data: int) -> None:
        if key in self._interests:
            raise error(errno.EEXIST)
        if key[1] is self:
            raise error(errno.EINVAL)
        key[1].watchers.append(self)
        self._interests[key] = _Interest(events, data)
        self.wake()

    def modify(self, key: Key, events: int, data: int) -> None:
        self.remove(key)
        self.add(key, events, data)

    def remove(self, key: Key) -> None:
        if self._interests.pop(key, None) is None:
            raise error(errno.ENOENT)
        key[1].watchers.remove(self)

    def _ready(self) -> list[tuple[Key, int]]:
        found = []
        for key, interest in [*self._interests.items()]:
            file = key[1]
            if not file.holders:
                self.remove(key)
            elif not (interest.is_spent or interest.reported == file.changes):
                if events := file.poll() & (interest.events | POLLERR | POLLHUP):
                    found.append((key, events))
        return found

    def poll(self) -> int:
        return POLLIN if self._ready() else 0

    def take(self, most: int) -> list[tuple[int, int]]:
        """The events and the data of those that are ready. They go to the back, as in Linux."""
        found = []
        for key, events in self._ready()[:most]:
            interest = self._interests[key] = self._interests.pop(key)
            interest.is_spent = bool(interest.events & EPOLLONESHOT)
            if interest.events & EPOLLET:
                interest.reported = key[1].changes
            found.append((events, interest.data))
        return found

    def close(self) -> None:
        for key in [*self._interests]:
            self.remove(key)
