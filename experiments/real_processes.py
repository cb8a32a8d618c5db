"""Small generated programs that need a process of their own: threads, signals, kills and metadata.

Each runs the same on the real machine and in a world. One that may be stopped reports by `say`.
"""

import contextlib
import fcntl
import os
import queue
import signal
import stat
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from signal import SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_UNBLOCK, SIGTERM
from typing import Any

from experiments.real_programs import Script

Say = Callable[[str], None]


# Threads: two share a number, a list, a lock, an event, a queue and a file.

_THREAD_STEPS = "add add store load append locked try set is_set put get write read flock".split()


def thread_script(random: Random) -> Script:
    """Both draw from a few kinds of step, or else they would seldom meet."""
    first = random.randrange(len(_THREAD_STEPS) - 2)
    steps = [*_THREAD_STEPS[first : first + 3], random.choice(_THREAD_STEPS)]
    return [tuple(random.choices(steps, k=random.randint(1, 2))) for _ in range(2)]


class Shared:
    def __init__(self, path: Path) -> None:
        self.number, self.names, self.path = 0, list[int](), path
        self.lock, self.event = threading.Lock(), threading.Event()
        self.queue = queue.Queue[int]()


def _thread_step(step: str, name: int, shared: Shared) -> Any:
    match step:
        case "add":
            seen = shared.number
            shared.number = seen + name
        case "store":
            shared.number = 10 * name
        case "load":
            return shared.number
        case "append":
            shared.names.append(name)
        case "locked":
            with shared.lock:
                shared.number += name
        case "try":
            if is_taken := shared.lock.acquire(blocking=False):
                shared.lock.release()
            return is_taken
        case "set":
            shared.event.set()
        case "is_set":
            return shared.event.is_set()
        case "put":
            shared.queue.put(name)
        case "get":
            with contextlib.suppress(queue.Empty):
                return shared.queue.get_nowait()
        case "write":
            shared.path.write_bytes(b"%d" % name * name)
        case "read":
            return shared.path.read_bytes()
        case _:
            with open(shared.path) as file, contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True


def run_threads(script: Script, folder: Path) -> list[Any]:
    shared, results = Shared(folder / "file"), [list[Any]() for _ in script]
    shared.path.write_bytes(b"old")

    def work(name: int, steps: tuple[str, ...], own: list[Any]) -> None:
        for step in steps:
            own.append(_thread_step(step, name, shared))

    threads = [
        threading.Thread(target=work, args=arguments)
        for arguments in zip((1, 2), script, results, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [results, shared.number, shared.names, [*shared.queue.queue], shared.path.read_bytes()]


# Signals: one thread sets handlers, masks and timers, and signals itself.

_SIGNAL_STEPS = (
    "handle handle raising ignore default block unblock kill kill raise pending wait timer alarm"
).split()
_SIGNALS = (signal.SIGUSR1, signal.SIGALRM, signal.SIGALRM, signal.SIGCHLD, signal.SIGINT)


class Interrupted(Exception):
    pass


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted


def signal_script(random: Random) -> Script:
    numbers = [*map(int, random.sample(_SIGNALS, 2))]
    start = [("handle", number) for number in numbers if random.random() < 0.7]
    count = random.randint(3, 8)
    return start + [(random.choice(_SIGNAL_STEPS), random.choice(numbers)) for _ in range(count)]


def _signal_step(step: str, number: int, say: Say) -> Any:
    handlers: dict[str, Any] = {"ignore": SIG_IGN, "default": SIG_DFL}
    handlers |= {"raising": _interrupt, "handle": lambda number, _: say(f"caught {number}")}
    match step:
        case "block" | "unblock":
            how = SIG_BLOCK if step == "block" else SIG_UNBLOCK
            return sorted(map(int, signal.pthread_sigmask(how, [number])))
        case "kill":
            os.kill(os.getpid(), number)
        case "raise":
            signal.raise_signal(number)
        case "pending":
            return sorted(map(int, signal.sigpending()))
        case "wait":
            return (found := signal.sigtimedwait([number], 0)) and found.si_signo
        case "timer":
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            time.sleep(0.02)
        case "alarm":
            return signal.alarm(100), signal.alarm(0)
        case _:
            return callable(signal.signal(number, handlers[step]))


def run_signals(script: Script, folder: Path, say: Say) -> None:
    for step, number in script:
        try:
            result = _signal_step(step, number, say)
        except (Interrupted, KeyboardInterrupt) as error:
            result = type(error).__name__
        say(repr(result))


# Stops: a program writes and reports, and is killed or sent SIGTERM at a random instant.

_WORK = "say say put put append large rename remove buffer chmod".split()


def work_script(random: Random) -> Script:
    return [(random.choice(_WORK), *random.sample("ab", 2)) for _ in range(random.randint(2, 5))]


def _work(number: int, step: str, path: Path, other: Path, say: Say, held: list[Any]) -> None:
    data = b"%d" % number * 3
    with contextlib.suppress(FileNotFoundError):
        match step:
            case "say":
                say(f"step {number}")
            case "put":
                path.write_bytes(data)
            case "append" | "large":
                with open(path, "ab") as file:
                    file.write(data * (5_000 if step == "large" else 1))
            case "buffer":
                held.append(open(path, "ab"))  # noqa: SIM115
                held[-1].write(data)
            case "chmod":
                path.chmod(0o600)
            case "rename":
                path.replace(other)
            case _:
                path.unlink()


def run_work(
    script: Script,
    folder: Path,
    say: Say,
    ready: Callable[[], Any] = bool,
    caught: Sequence[int] = (),
) -> None:
    """A real process is signalled only once it is `ready`. It stops if it has `caught` a signal."""
    held: list[Any] = []
    ready()
    for number, (step, name, other) in enumerate(script):
        if caught:
            break
        _work(number, step, folder / name, folder / other, say, held)
    for file in held:
        file.close()


def graceful_script(random: Random) -> Script:
    steps = [step for step in work_script(random) if step[0] not in ("large", "buffer")]
    return [(random.choice(["default", "flag", "report", "raise"]),), *steps]


def run_gracefully(script: Script, folder: Path, say: Say, ready: Callable[[], Any] = bool) -> None:
    (way,), *steps = script
    caught: list[int] = []
    handlers: dict[str, Any] = {
        "default": SIG_DFL,
        "flag": lambda number, _: caught.append(number),
        "report": lambda number, _: say(repr(sorted(os.listdir(folder)))),
        "raise": _interrupt,
    }
    try:
        signal.signal(SIGTERM, handlers[way])
        run_work(steps, folder, say, ready, caught)
        signal.signal(SIGTERM, SIG_IGN)
    except Interrupted:
        say("interrupted")


def files_left(folder: Path) -> list[Any]:
    found = [(path, path.read_bytes()) for path in sorted(folder.iterdir())]
    return [(p.name, p.stat().st_mode & 0o077, len(data), data[:9], data[-9:]) for p, data in found]


# Metadata: after each call, what `stat` gives, and which times have moved.

_METADATA_CALLS = (
    "create create append read truncate chmod utime touch link symlink rename remove mkdir umask"
).split()
_PAUSE = 0.011  # Seconds: longer than a tick of the clock from which Linux takes a file's times.
_LONG_AGO = 1_000_000


def metadata_script(random: Random) -> Script:
    names, modes = ("a", "b", "d", "d/c"), (0o777, 0o755, 0o744, 0o700)
    calls = ["create", *random.choices(_METADATA_CALLS, k=random.randint(3, 7))]
    return [
        (call, *random.choices(names, (4, 2, 2, 1), k=2), random.choice(modes)) for call in calls
    ]


def _metadata_call(call: str, path: Path, other: Path, mode: int) -> Any:
    match call:
        case "create":
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode))
        case "append":
            with open(path, "a") as file:
                file.write("abc")
        case "read":
            return path.read_text()
        case "truncate":
            os.truncate(path, 2)
        case "chmod":
            path.chmod(mode)
        case "utime":
            os.utime(path, (mode, mode))
        case "touch":
            path.touch()
        case "link" | "rename":
            (os.link if call == "link" else os.replace)(path, other)
        case "symlink":
            other.symlink_to(path.name)
        case "remove":
            path.rmdir() if path.is_dir() else path.unlink()
        case "mkdir":
            path.mkdir(mode)
        case _:
            return os.umask(0o777 - mode)


def run_metadata(script: Script, folder: Path) -> list[Any]:
    results: list[Any] = []
    inodes: dict[int, int] = {}
    held = []  # So that no inode's number is used again.
    os.umask(0o022)
    folder.chmod(0o755)
    for call, name, other, mode in script:
        time.sleep(_PAUSE)
        since = time.time() - _PAUSE * 0.95
        try:
            results.append(_metadata_call(call, folder / name, folder / other, mode))
        except OSError as error:
            results.append(error.errno)
        for path in (folder, *(folder / name for name in ("a", "b", "d", "d/c"))):
            with contextlib.suppress(OSError):
                status = path.lstat()
                held.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))
                times = (status.st_mtime, status.st_ctime)
                results.append((
                    inodes.setdefault(status.st_ino, len(inodes)),
                    stat.filemode(status.st_mode),
                    stat.S_ISDIR(status.st_mode) or (status.st_nlink, status.st_size),
                    [each if each < _LONG_AGO else each > since for each in times],
                ))  # fmt: skip
    for descriptor in held:
        os.close(descriptor)
    return results
