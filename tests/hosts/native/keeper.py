"""A server with each kind of state that a snapshot holds. Each request reports and changes it."""

import contextlib
import fcntl
import mmap
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

STARTED_WITH = Path(sys.argv[1]).read_text()
source = os.open(__file__, os.O_RDONLY)
os.chdir(os.environ["WORLDLINE_FOLDER"])
os.makedirs("old/inner")
Path("old/inner/file").write_text("kept")
os.symlink(os.path.abspath("old/inner/file"), "link")
log = os.open("log", os.O_CREAT | os.O_RDWR)
os.link("log", "same")
nameless = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
shared = mmap.mmap(-1, 1 << 20)
with tempfile.TemporaryFile() as file:
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 4096)
whole, ranged = (os.open(name, os.O_CREAT | os.O_RDWR) for name in ("whole", "ranged"))
fcntl.flock(whole, fcntl.LOCK_EX)
fcntl.lockf(ranged, fcntl.LOCK_EX, 5, 2)
ours, theirs = socket.socketpair()
asked, answered = queue.Queue(), queue.Queue()


def is_free(name, lock):
    with open(name, "r+") as file, contextlib.suppress(BlockingIOError):
        lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True


def child():
    os.close(whole)
    while word := theirs.recv(99):
        os.write(log, word)
        shared[500_000] += 1
        locks = is_free("whole", fcntl.flock), is_free("ranged", fcntl.lockf)
        theirs.send(repr(locks).encode())


def helper():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    while asked.get():
        answered.put((threading.get_native_id(), signal.pthread_sigmask(signal.SIG_BLOCK, [])))


def handle(number, stamp):
    sum(range(3_000_000))  # So that a snapshot is worth taking.
    ours.send(stamp)
    asked.put(True)
    found = [ours.recv(99), answered.get(), os.read(source, 9), os.pread(log, 999, 0)]
    found += [shared[500_000], shared[number], mapped[:9], os.pread(nameless.fileno(), 99, 0)]
    found += [os.fstat(log), os.urandom(4), Path("link").exists(), os.get_blocking(ours.fileno())]
    found += [(path, os.lstat(path)) for path in Path().rglob("*")]
    shared[number] = mapped[number] = stamp[-1]
    nameless.write(stamp)
    os.write(log, b".")
    Path(stamp.decode()).touch()
    if number == 2:
        os.close(whole)
        os.rename("log", "moved")
    if number == 3:
        os.close(ranged)
        shutil.rmtree("old")
        for name in ("moved", "same"):
            os.remove(name)
    return found


if not os.fork():
    child()
threading.Thread(target=helper, daemon=True).start()
with socket.create_server(("", 7000)) as listener, listener.accept()[0] as peer:
    for number in range(5):
        peer.recv(9)
        peer.sendall(repr(handle(number, b"%d" % (time.time() * 1000 % 1000))).encode())
    os.set_blocking(ours.fileno(), False)
    peer.recv(9)
    peer.sendall(STARTED_WITH.encode())
