"""Socket options, buffer sizes and timeouts. The defaults are those of Linux's loopback."""

from __future__ import annotations

import errno
import os
import struct
from socket import (
    IP_TTL,
    IPPROTO_IP,
    IPPROTO_TCP,
    SO_KEEPALIVE,
    SO_LINGER,
    SO_RCVBUF,
    SO_RCVLOWAT,
    SO_RCVTIMEO,
    SO_REUSEADDR,
    SO_REUSEPORT,
    SO_SNDBUF,
    SO_SNDTIMEO,
    SOL_SOCKET,
)

Option = tuple[int, int]  # A level and a number, as setsockopt(2) takes them.
Options = dict[Option, int | bytes]

# How long a sender waits for a silent peer: tcp_syn_retries and tcp_retries2 in tcp(7).
CONNECT_MS, RETRANSMIT_MS = 127_000, 924_600
ORPHAN_MS = 102_200  # For a socket that has been closed: tcp_orphan_retries.
# The waits between retransmissions. Each is twice the one before.
FIRST_SYN_WAIT_MS, MIN_WAIT_MS, MAX_WAIT_MS = 1_000, 200, 120_000
FIRST_RETRANSMISSION_MS = 400  # TCP_USER_TIMEOUT counts from then.
MAX_BACKLOG = 4096  # somaxconn
MAX_DATAGRAM_BYTES = 65_507
FIRST_EPHEMERAL_PORT = 49_152

SEND_BUFFER, RECEIVE_BUFFER = (SOL_SOCKET, SO_SNDBUF), (SOL_SOCKET, SO_RCVBUF)
LINGER, KEEP_ALIVE = (SOL_SOCKET, SO_LINGER), (SOL_SOCKET, SO_KEEPALIVE)
KEEP_ALIVE_TIMES = [(IPPROTO_TCP, number) for number in (4, 5, 6)]
KEEP_IDLE, KEEP_INTERVAL, KEEP_COUNT = KEEP_ALIVE_TIMES
USER_TIMEOUT, SYN_RETRIES = (IPPROTO_TCP, 18), (IPPROTO_TCP, 7)
RECEIVE_TIMEOUT, SEND_TIMEOUT = (SOL_SOCKET, SO_RCVTIMEO), (SOL_SOCKET, SO_SNDTIMEO)
REUSE_ADDRESS, REUSE_PORT = (SOL_SOCKET, SO_REUSEADDR), (SOL_SOCKET, SO_REUSEPORT)
TIMEVAL = struct.Struct("ll")
ZERO_LINGER = struct.pack("ii", 1, 0)

TCP_RECEIVE_BYTES = 131_072
_CORE_BUFFER_BYTES = 212_992  # The default for other sockets, and the most that any may ask for.
_MIN_BUFFER_BYTES = {SEND_BUFFER: 4608, RECEIVE_BUFFER: 2304}

DEFAULTS: Options = {
    SEND_BUFFER: _CORE_BUFFER_BYTES,
    RECEIVE_BUFFER: _CORE_BUFFER_BYTES,
    LINGER: bytes(8),
    RECEIVE_TIMEOUT: bytes(TIMEVAL.size),
    SEND_TIMEOUT: bytes(TIMEVAL.size),
    (SOL_SOCKET, SO_RCVLOWAT): 1,
    (IPPROTO_IP, IP_TTL): 64,
}
TCP_DEFAULTS = DEFAULTS | {SEND_BUFFER: 16_384, RECEIVE_BUFFER: TCP_RECEIVE_BYTES}
TCP_DEFAULTS |= {KEEP_IDLE: 7200, KEEP_INTERVAL: 75, KEEP_COUNT: 9, SYN_RETRIES: 6}
CONNECTED_DEFAULTS = TCP_DEFAULTS | {SEND_BUFFER: 2_626_560}


def as_set(option: Option, value: int | bytes) -> int | bytes:
    """The value that an option has once it is set. Linux doubles the size of a buffer."""
    if option in (RECEIVE_TIMEOUT, SEND_TIMEOUT):
        if isinstance(value, int) or len(value) < TIMEVAL.size:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return bytes(value)
    if isinstance(value, bytes | bytearray) and len(value) == 4:
        [value] = struct.unpack("i", value)
    if option not in _MIN_BUFFER_BYTES:
        return value
    return max(_MIN_BUFFER_BYTES[option], 2 * min(as_number(value), _CORE_BUFFER_BYTES))


def as_number(value: int | bytes) -> int:
    return value if isinstance(value, int) else int(struct.unpack_from("i", value)[0])
