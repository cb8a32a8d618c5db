"""The calls that fail as on an older or a stricter Linux, since programs have a way round them."""

from __future__ import annotations

import errno

from worldline.hosts.native.calls.table import answers
from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.x86_64 import NAMES, NUMBER

_MISSING = """
    cachestat clone3 copy_file_range faccessat2 fchmodat2 futex_waitv get_mempolicy inotify_init
    inotify_init1 io_setup io_uring_setup landlock_create_ruleset mbind membarrier mseal openat2
    pidfd_open pidfd_send_signal preadv2 pwritev2 rseq sched_getattr sched_setattr set_mempolicy
    statx
"""
_FORBIDDEN = """
    add_key adjtimex bpf chroot clock_adjtime clock_settime keyctl mount perf_event_open
    process_vm_readv process_vm_writev ptrace reboot request_key seccomp sethostname setns
    settimeofday syslog umount2 unshare userfaultfd
"""


@answers(*_MISSING.split())
def missing(thread: Thread) -> int:
    raise thread.tree.refusal(errno.ENOSYS, NAMES[thread.tracee.registers[NUMBER]])


@answers("splice", "tee", "vmsplice")
def splice(thread: Thread) -> int:
    """As for a file that cannot be spliced."""
    return -errno.EINVAL


@answers(*_FORBIDDEN.split())
def forbidden(thread: Thread) -> int:
    return -errno.EPERM


@answers("getxattr", "lgetxattr", "listxattr", "llistxattr", "removexattr", "lremovexattr")
@answers("setxattr", "lsetxattr", "fsetxattr", "fremovexattr")
def extended_attributes(thread: Thread) -> int:
    return -errno.EOPNOTSUPP
