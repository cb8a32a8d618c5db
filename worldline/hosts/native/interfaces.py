"""The machine's two network interfaces, as rtnetlink(7) and netdevice(7) show them."""

from __future__ import annotations

import errno
import socket
import struct
from collections import deque
from select import POLLIN, POLLOUT
from typing import NamedTuple

from worldline.hosts.native.machine import Machine
from worldline.hosts.native.sockets import Message, Socket
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.settings import Option

_HEADER = struct.Struct("IHHII")  # `struct nlmsghdr`
_ERROR, _DONE, _NEW_LINK, _GET_LINK, _NEW_ADDRESS, _GET_ADDRESS = 2, 3, 16, 18, 20, 22
_IS_ONE_OF_MANY = 2
_ADDRESS, _LOCAL, _NAME, _MTU = 1, 2, 3, 4  # Attributes, of a link or of an address.
_UP_AND_RUNNING, _IS_LOOPBACK = 0x41, 0x8
_ETHERNET, _LOOPBACK = 1, 772
_PREFIX_BITS = 8
LIST = 0x8912  # SIOCGIFCONF


class Interface(NamedTuple):
    number: int
    name: bytes
    ip: bytes
    flags: int
    hardware: int
    mac: bytes
    mtu: int = 65_536

    def link(self) -> bytes:
        head = struct.pack("BxHiII", 0, self.hardware, self.number, self.flags, 0)
        mtu = struct.pack("I", self.mtu)
        return head + _attributes({_NAME: self.name + b"\0", _ADDRESS: self.mac, _MTU: mtu})

    def address(self) -> bytes:
        head = struct.pack("4BI", socket.AF_INET, _PREFIX_BITS, 0, 0, self.number)
        return head + _attributes({_ADDRESS: self.ip, _LOCAL: self.ip, _NAME: self.name + b"\0"})

    def controls(self) -> dict[int, bytes]:
        """What each `ioctl` puts after the name in a `struct ifreq`."""
        return {
            0x8913: struct.pack("H", self.flags),  # SIOCGIFFLAGS
            0x8915: _internet(self.ip),  # SIOCGIFADDR
            0x891B: _internet(b"\xff\0\0\0"),  # SIOCGIFNETMASK
            0x8921: struct.pack("i", self.mtu),  # SIOCGIFMTU
            0x8927: struct.pack("H", self.hardware) + self.mac,  # SIOCGIFHWADDR
            0x8933: struct.pack("i", self.number),  # SIOCGIFINDEX
        }

    def listed(self) -> bytes:
        return struct.pack("16s24s", self.name, _internet(self.ip))


def of(machine: Machine) -> list[Interface]:
    own = socket.inet_aton(machine.stack.resolver.ip(machine.name))
    loopback = socket.inet_aton("127.0.0.1")
    return [
        Interface(1, b"lo", loopback, _UP_AND_RUNNING | _IS_LOOPBACK, _LOOPBACK, bytes(6)),
        Interface(2, b"eth0", own, _UP_AND_RUNNING, _ETHERNET, b"\2\0" + own),
    ]


def _internet(ip: bytes) -> bytes:
    return struct.pack("H2x4s8x", socket.AF_INET, ip)


def _attributes(values: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in values.items()
    )


def _netlink(port: int) -> bytes:
    return struct.pack("H2xI4x", socket.AF_NETLINK, port)


class RouteSocket(Socket):
    """It lists links and addresses. They never change, so it has no news for a subscriber."""

    family, kind = socket.AF_NETLINK, socket.SOCK_DGRAM

    def __init__(self, machine: Machine, port: int) -> None:
        super().__init__()
        self._interfaces, self._port, self._inbox = of(machine), port, deque[bytes]()

    def bind(self, address: bytes) -> None:
        pass

    def own_address(self) -> bytes:
        return _netlink(self._port)

    def get_option(self, option: Option) -> int | bytes:
        return 0

    def set_option(self, option: Option, value: bytes) -> None:
        pass

    def poll(self) -> int:
        return POLLOUT | (POLLIN if self._inbox else 0)

    def send(self, message: Message, to: bytes = b"") -> int:
        if len(request := message.data) < _HEADER.size:
            raise error(errno.EINVAL)
        _, asked, _, sequence, _ = _HEADER.unpack_from(request)
        if asked == _GET_LINK:
            parts = [(_NEW_LINK, each.link()) for each in self._interfaces] + [(_DONE, bytes(4))]
        elif asked == _GET_ADDRESS:
            parts = [(_NEW_ADDRESS, each.address()) for each in self._interfaces] + [
                (_DONE, bytes(4))
            ]
        else:
            parts = [(_ERROR, struct.pack("i", -errno.EOPNOTSUPP) + request[: _HEADER.size])]
        for kind, body in parts:
            size = _HEADER.size + len(body)
            self._inbox.append(
                _HEADER.pack(size, kind, _IS_ONE_OF_MANY, sequence, self._port) + body
            )
        self.wake()
        return len(request)

    def receive(self, size: int, peeks: bool = False) -> Message:
        if not self._inbox:
            raise error(errno.EAGAIN)
        return Message(self._inbox[0] if peeks else self._inbox.popleft(), _netlink(0))
