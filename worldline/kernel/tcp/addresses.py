"""Host names and IP addresses. Each role is a host, with an address in 127.198.0.0/16.

That range is part of the loopback, so code that opened a real socket could not leave the machine.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence

from worldline.model.errors import suggest

Address = tuple[str, int]
HostName = str | bytes | None
PortNumber = int | str | None

_LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")


class Resolver:
    """Resolves names for one role."""

    def __init__(self, own: str, roles: Sequence[str], on_missing: Callable[[str], None]) -> None:
        self._own, self._on_missing = own, on_missing
        self._ips = {role: f"127.198.{n >> 8}.{n & 255}" for n, role in enumerate(roles, 1)}
        self._roles = {ip: role for role, ip in self._ips.items()}
        self._roles |= {role.lower(): role for role in roles} | {role: role for role in roles}

    def role_at(self, host: HostName) -> str:
        name = host.decode() if isinstance(host, bytes) else host
        if name in _LOOPBACK:
            return self._own
        if name not in self._roles:
            self._on_missing(str(name))
            hint = suggest(name, self._ips)
            raise socket.gaierror(socket.EAI_NONAME, f"no role is named {name!r}. {hint}")
        return self._roles[name]

    def knows(self, name: str) -> bool:
        return name in _LOOPBACK or name in self._roles

    def ip(self, host: HostName) -> str:
        return self._ips[self.role_at(host)]

    def address(self, host: HostName, port: PortNumber) -> Address:
        return self.ip(host), int(port or 0)

    def is_own(self, host: HostName) -> bool:
        name = host.decode() if isinstance(host, bytes) else host
        return name in _LOOPBACK or self._roles.get(name or "") == self._own
