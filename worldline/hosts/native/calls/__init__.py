"""One small handler for each system call, in files named for their families.

A handler takes the thread and the call's arguments. It returns the result, or raises OSError, or
returns None to let Linux make the call as it is.
"""

from worldline.hosts.native.calls import (
    clocks,
    descriptors,
    files,
    futexes,
    identity,
    locks,
    names,
    polling,
    processes,
    refused,
    shared_memory,
    signals,
    sockets,
    transfers,
)

__all__ = [
    "clocks", "descriptors", "files", "futexes", "identity", "locks", "names", "polling",
    "processes", "refused", "shared_memory", "signals", "sockets", "transfers",
]  # fmt: skip

# These touch only the caller's own memory or a real file's content, and never block.
UNTRAPPED = """
    arch_prctl brk fadvise64 get_robust_list lseek memfd_create mincore
    mlock mlock2 mlockall mprotect mremap munlock munlockall munmap pkey_alloc pkey_free
    pkey_mprotect pread64 preadv readahead rt_sigprocmask rt_sigreturn set_robust_list sigaltstack
    umask fgetxattr flistxattr getrlimit setrlimit
""".split()
