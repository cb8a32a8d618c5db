"""What connections, listeners and datagram ports have in common."""

from __future__ import annotations

import os
from collections import deque
from select import POLLIN, POLLOUT
from typing import Generic, TypeVar

from worldline.kernel.tcp.addresses import Address
from worldline.kernel.tcp.settings import TCP_DEFAULTS, Option, Options, as_number
from worldline.kernel.tcp.system import Watcher

Item = TypeVar("Item")


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Endpoint(Generic[Item]):
    """The state behind a socket. Items wait in its inbox until they are read or accepted."""

    defaults = TCP_DEFAULTS

    def __init__(self, local: Address, options: Options) -> None:
        self.local, self.options = local, options
        self.inbox: deque[Item] = deque()
        self.watchers: list[Watcher] = []
        self.closed = False
        self.edges = {POLLIN: 0, POLLOUT: 0}  # How often it has had news for each kind of waiter.
        self.failure = 0  # The errno that the next call reports.

    def option(self, option: Option) -> int:
        return as_number(self.options.get(option, self.defaults.get(option, 0)))

    def apply_options(self) -> None:
        """Act on a change to `options`."""

    def arrive(self, item: Item) -> None:
        self.inbox.append(item)
        self.notify(POLLIN)

    def notify(self, only: int | None = None) -> None:
        for event in self.edges if only is None else (only,):
            self.edges[event] += 1
        for watcher in self.watchers:
            watcher.wake()

    def take_failure(self) -> int:
        number, self.failure = self.failure, 0
        return number

    def is_readable(self) -> bool:
        return bool(self.inbox or self.closed or self.failure)

    def is_writable(self) -> bool:
        return True

    def close(self) -> None:
        self.closed = True
