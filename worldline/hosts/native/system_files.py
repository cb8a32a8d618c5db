"""The files by which a program learns of its machine. They are the same on every real one."""

from __future__ import annotations

import uuid
from typing import Protocol

from worldline.hosts.native.machine import Machine

USER, USER_ID, HOME = "world", 1_000, "/worldline/home"
RELEASE, MEMORY_BYTES = "6.1.0", 16 << 30
_RESIDENT_PAGES, _MAX_NAME = 4_096, 15

_FIXED = {
    "/etc/passwd": (
        "root:x:0:0:root:/root:/bin/sh\n"
        f"{USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n"
        "nobody:x:65534:65534::/nonexistent:/bin/false\n"
    ),
    "/etc/group": f"root:x:0:\n{USER}:x:{USER_ID}:\nnogroup:x:65534:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\n",
    "/etc/host.conf": "",
    "/etc/timezone": "Etc/UTC\n",
    "/proc/cpuinfo": "processor\t: 0\nphysical id\t: 0\ncore id\t\t: 0\ncpu MHz\t\t: 1000.000\n\n",
    "/proc/loadavg": "0.00 0.00 0.00 1/1 1\n",
    "/proc/meminfo": "".join(
        f"{name}: {MEMORY_BYTES // share >> 10} kB\n"
        for name, share in (("MemTotal", 1), ("MemFree", 2), ("MemAvailable", 2))
    ),
    "/proc/stat": "cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0 0 0\nbtime 1699900000\n",
    "/proc/self/statm": f"{_RESIDENT_PAGES} {_RESIDENT_PAGES} 0 0 0 0 0\n",
    "/proc/sys/kernel/osrelease": f"{RELEASE}\n",
    "/proc/sys/net/core/somaxconn": "4096\n",
    "/proc/sys/vm/overcommit_memory": "1\n",
    **{f"/sys/devices/system/cpu/{name}": "0\n" for name in ("online", "possible", "present")},
}


class Identity(Protocol):
    pid: int
    program: str
    status: int | None

    @property
    def parent_id(self) -> int: ...


def content(path: str, machine: Machine, process: Identity) -> str | None:
    """`process` is the one that /proc/self stands for. None if it is no such file."""
    name, state = process.program[:_MAX_NAME], "S" if process.status is None else "Z"
    match path:
        case "/etc/hosts":
            lines = (f"{machine.stack.resolver.ip(role)} {role}\n" for role in machine.roles)
            return "127.0.0.1 localhost\n" + "".join(lines)
        case "/etc/resolv.conf":
            return f"nameserver {machine.stack.resolver.ip(machine.name)}\n"
        case "/etc/hostname" | "/proc/sys/kernel/hostname":
            return f"{machine.name}\n"
        case "/proc/uptime":
            return f"{(machine.clock.origin_ns + machine.clock.elapsed_ns()) / 1e9:.2f} 0.00\n"
        case "/proc/sys/kernel/random/uuid":
            return f"{uuid.UUID(bytes=machine.entropy(16), version=4)}\n"
        case "/proc/self/stat":  # The 24th field is its resident pages.
            start = f"{process.pid} ({name}) {state} {process.parent_id}"
            return f"{start}{' 0' * 19} {_RESIDENT_PAGES}{' 0' * 28}\n"
        case "/proc/self/comm":
            return f"{name}\n"
        case "/proc/self/status":
            fields = {"Name": name, "State": state, "Tgid": process.pid, "Pid": process.pid}
            fields |= {"PPid": process.parent_id, "VmRSS": f"{_RESIDENT_PAGES * 4} kB"}
            fields |= dict.fromkeys(("Uid", "Gid"), "\t".join([str(USER_ID)] * 4))
            return "".join(f"{key}:\t{value}\n" for key, value in fields.items())
    return _FIXED.get(path)
