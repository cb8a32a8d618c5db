"""Whatever one request does to a copy of a checkpoint, the next one finds it as a new fork is."""

import ctypes
import gc
import mmap
import os
import random
import resource
import signal
import threading
import time
import zlib

import pytest

from worldline.hosts.children import ProcessDied
from worldline.hosts.copies import holder, page_watch, rewinding
from worldline.hosts.copies.spans import without
from worldline.hosts.isolation import Checkpoint

held = {}  # Filled in the checkpoint.


def prepare(serve):
    gc.disable()  # As in a world. It would close files that earlier tests have dropped.
    held["list"], held["large"] = [1], bytearray(b"x" * (40 << 20))
    held["pages"] = mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE)
    held["pages"].write(b"y" * (1 << 16))
    held["file"] = os.open(os.devnull, os.O_RDONLY)
    serve(lambda work: work())


def state():
    os.umask(umask := os.umask(0))
    return (
        held["list"],
        zlib.crc32(held["large"]),
        zlib.crc32(held["pages"]),
        len(os.listdir("/dev/fd")),
        os.fstat(held["file"]).st_ino,
        signal.pthread_sigmask(signal.SIG_BLOCK, []),
        resource.getrlimit(resource.RLIMIT_NOFILE),
        os.getcwd(),
        umask,
        threading.active_count(),
    )


def change_objects():
    held["list"] += [str(n) for n in range(300_000)]
    held["large"][::40_960] = bytes(1024)


def free_memory():
    del held["large"]


def discard_pages():
    held["pages"].madvise(mmap.MADV_DONTNEED)
    assert not any(held["pages"][:])


def have_linux_write():
    with open("/dev/zero", "rb", buffering=0) as zeros:
        zeros.readinto(held["pages"])


def open_a_file():
    os.open(os.devnull, os.O_RDONLY)


def block_a_signal():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])


def replace_a_file():
    os.dup2(os.open("/dev/zero", os.O_RDONLY), held["file"])


def protect_pages():
    address = ctypes.addressof(ctypes.c_char.from_buffer(held["pages"]))
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 4096, 0)


def change_folder():
    os.chdir("/")


def change_umask():
    os.umask(0o777)


def lower_a_limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))


def start_a_thread():
    threading.Thread(target=time.sleep, args=(99,), daemon=True).start()


def real_pid():
    return os.getpid()


def die():
    os.kill(os.getpid(), signal.SIGTERM)


def can_rewind():
    if (watch := page_watch.open_own()) is None:
        return False
    os.close(watch)
    return [*map(int, os.uname().release.split(".")[:2])] >= [6, 7]


needs_rewinding = pytest.mark.skipif(not can_rewind(), reason="needs userfaultfd of Linux 6.7")


@pytest.fixture
def ask():
    """Asks a checkpoint whose next copy is marked."""
    checkpoints = []

    def ask(work):
        if not checkpoints:
            checkpoints.append(Checkpoint(prepare, []))
            for _ in range(holder.FORKS_BEFORE_REWINDING):
                ask(real_pid)
        return checkpoints[0].ask(work, [])

    yield ask
    checkpoints[0].close()


REWOUND = [
    change_objects,
    free_memory,
    discard_pages,
    have_linux_write,
    open_a_file,
    block_a_signal,
]
FORKED = [replace_a_file, protect_pages, change_folder, change_umask, lower_a_limit, start_a_thread]


@needs_rewinding
@pytest.mark.parametrize("change", REWOUND + FORKED)
def test_a_change_is_undone_or_else_the_copy_is_replaced(ask, change):
    pid, before = ask(real_pid), ask(state)
    for _ in range(2):
        ask(change)
        assert ask(state) == before
    assert (ask(real_pid) == pid) == (change in REWOUND)


@needs_rewinding
def test_a_page_that_is_not_put_back_would_be_seen(ask, monkeypatch):
    def without_the_large_buffer(self):
        start = ctypes.addressof(ctypes.c_char.from_buffer(held["large"])) + (1 << 20) & ~4095
        return without(changed(self), [(start, start + (1 << 20))])

    changed = page_watch.PageWatch.changed
    monkeypatch.setattr(page_watch.PageWatch, "changed", without_the_large_buffer)
    before = ask(state)
    ask(change_objects)
    assert ask(state) != before


def test_a_copy_that_dies_is_reported_and_replaced(ask):
    before = ask(state)
    with pytest.raises(ProcessDied, match="SIGTERM"):
        ask(die)
    assert ask(state) == before


@pytest.mark.parametrize("lacks", ["userfaultfd", "ptrace", "PAGEMAP_SCAN"])
def test_it_forks_on_a_machine_that_cannot_rewind(ask, monkeypatch, lacks):
    def refuse(*arguments):
        raise PermissionError

    owner, name, stand_in = {
        "userfaultfd": (page_watch, "open_own", lambda: None),
        "ptrace": (rewinding.Tracee, "seize", refuse),
        "PAGEMAP_SCAN": (rewinding, "PageWatch", refuse),
    }[lacks]
    monkeypatch.setattr(owner, name, stand_in)
    before = ask(state)
    ask(change_objects)
    assert ask(state) == before
    assert len({ask(real_pid) for _ in range(9)}) == 9


def test_spans_are_subtracted_as_sets_are():
    def spans(generator):
        ends = sorted(generator.choices(range(30), k=2 * generator.randrange(6)))
        return [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]

    def addresses(spans):
        return [address for start, end in spans for address in range(start, end)]

    for generator in map(random.Random, range(2_000)):
        whole, holes = spans(generator), spans(generator)
        left = sorted({*addresses(whole)} - {*addresses(holes)})
        assert addresses(without(whole, holes)) == left
