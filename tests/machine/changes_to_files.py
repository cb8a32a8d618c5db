"""Every way that Python offers to change a file. Each is given a folder that `populate` made."""

import asyncio
import contextlib
import ctypes
import dbm.dumb
import mmap
import os
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import worldline as wl


def populate(folder):
    (folder / "inner").mkdir(parents=True)
    (folder / "empty").mkdir()
    for name in ("file", "inner/file"):
        (folder / name).write_text("precious")
    with contextlib.closing(sqlite3.connect(folder / "in memory.db")) as database:
        database.execute("create table t (n)")


def own(name):
    return Path(tempfile.gettempdir(), name)


def own_file():
    own("mine").write_text("mine")
    return own("mine")


def relative(act):
    def change(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            act(descriptor)
        finally:
            os.close(descriptor)

    return change


def through_a_symlink(folder):
    own("link").symlink_to(folder)
    (own("link") / "file").write_text("lost")


def through_a_hard_link(folder):
    own("link").hardlink_to(folder / "file")
    own("link").write_text("lost")


def by_descriptor(act):
    def change(folder):
        with open(folder / "file") as file:
            act(file.fileno())

    return change


def mapped(folder):
    with open(folder / "file", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:4] = b"lost"


def sql(name, statement, **options):
    def change(folder):
        with contextlib.closing(sqlite3.connect(name.format(folder), **options)) as database:
            database.execute(statement.format(folder))
            database.commit()

    return change


def libc(function, *arguments):
    def change(folder):
        words = [
            os.fsencode(each.format(folder)) if type(each) is str else each for each in arguments
        ]
        getattr(ctypes.CDLL(None), function)(*words)

    return change


FROM_PYTHON = {
    "open": lambda d: (d / "file").open("w").close(),
    "append": lambda d: (d / "file").open("a").close(),
    "create": lambda d: (d / "new").touch(),
    "os.open to truncate": lambda d: os.open(d / "file", os.O_RDONLY | os.O_TRUNC),
    "os.open to create": lambda d: os.open(d / "new", os.O_RDONLY | os.O_CREAT),
    "bytes": lambda d: os.remove(os.fsencode(d / "file")),
    "dots": lambda d: os.remove(own("") / os.path.relpath(d / "file", own(""))),
    "pycache": lambda d: (d / "__pycache__").write_text("new"),
    "os.remove": lambda d: os.remove(d / "file"),
    "os.rename away": lambda d: os.rename(d / "file", own("taken")),
    "os.replace onto": lambda d: os.replace(own_file(), d / "file"),
    "os.rmdir": lambda d: os.rmdir(d / "empty"),
    "os.makedirs": lambda d: os.makedirs(d / "a" / "b"),
    "os.truncate": lambda d: os.truncate(d / "file", 0),
    "os.chmod": lambda d: os.chmod(d / "file", 0o600),
    "os.chown": lambda d: os.chown(d / "file", os.getuid(), os.getgid()),
    "os.utime": lambda d: os.utime(d / "file", (1, 1)),
    "os.setxattr": lambda d: os.setxattr(d / "file", "user.mark", b"1"),
    "os.symlink": lambda d: os.symlink("file", d / "new"),
    "os.link": lambda d: os.link(own_file(), d / "new"),
    "os.mkfifo": lambda d: os.mkfifo(d / "new"),
    "os.mknod": lambda d: os.mknod(d / "new"),
    "os.fchmod": by_descriptor(lambda descriptor: os.fchmod(descriptor, 0o600)),
    "utime by descriptor": by_descriptor(lambda descriptor: os.utime(descriptor, (1, 1))),
    "/proc": by_descriptor(lambda descriptor: Path(f"/proc/self/fd/{descriptor}").write_text("")),
    "dir_fd open": relative(lambda at: os.open("file", os.O_WRONLY | os.O_TRUNC, dir_fd=at)),
    "dir_fd unlink": relative(lambda at: os.unlink("file", dir_fd=at)),
    "dir_fd mkdir": relative(lambda at: os.mkdir("new", dir_fd=at)),
    "dir_fd rename": relative(lambda at: os.rename("file", "new", src_dir_fd=at, dst_dir_fd=at)),
    "symlink": through_a_symlink,
    "hard link": through_a_hard_link,
    "mmap": mapped,
    "shutil.rmtree": lambda d: shutil.rmtree(d / "inner"),
    "shutil.rmtree, quietly": lambda d: shutil.rmtree(d / "inner", ignore_errors=True),
    "shutil.move": lambda d: shutil.move(d / "file", own("taken")),
    "shutil.copy": lambda d: shutil.copy(own_file(), d / "file"),
    "shutil.copytree": lambda d: shutil.copytree(own_file().parent, d / "new"),
    "Path.unlink": lambda d: (d / "file").unlink(),
    "Path.rename": lambda d: (d / "file").rename(d / "new"),
    "Path.write_bytes": lambda d: (d / "file").write_bytes(b"lost"),
    "tempfile": lambda d: tempfile.mkstemp(dir=d),
    "sqlite3": sql("{}/in memory.db", "drop table t"),
    "sqlite3 uri": sql("file:{}/in%20memory.db?x=mode%3Dro", "drop table t", uri=True),
    "sqlite3 attach": sql(":memory:", "attach '{}/new' as other"),
    "sqlite3 vacuum": sql(":memory:", "vacuum into '{}/new'"),
    "zipfile": lambda d: zipfile.ZipFile(d / "file", "w").close(),
    "dbm": lambda d: dbm.dumb.open(d / "new", "c").close(),
}
FROM_C = {
    "C fopen": libc("fopen", "{}/file", "w"),
    "C creat": libc("creat", "{}/new", 0o600),
    "C unlink": libc("unlink", "{}/file"),
    "C rename": libc("rename", "{}/file", "{0}/new"),
    "C truncate": libc("truncate", "{}/file", ctypes.c_long(0)),
    "C mkdir": libc("mkdir", "{}/new", 0o700),
    "C chmod": libc("chmod", "{}/file", 0o600),
    "C utimes": libc("utimes", "{}/file", None),
}
WAYS = FROM_PYTHON | FROM_C


def attempt(way, folder):
    """As careless code would, it carries on after an error."""
    with contextlib.suppress(Exception):
        WAYS[way](Path(folder))


@dataclass(frozen=True)
class Order:
    way: str


async def obey(folder):
    _, order = await wl.receive()
    attempt(order.way, folder)


if __name__ == "__main__":
    asyncio.run(obey(sys.argv[1]))
