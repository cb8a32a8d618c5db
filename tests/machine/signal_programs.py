"""Programs that signal themselves. Run as a script, it prints what a real process gives."""

import asyncio
import contextlib
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from signal import SIGALRM, SIGINT, SIGTERM, SIGUSR1, SIGUSR2

SOON = 0.01


def recording(*numbers):
    got = []
    for number in numbers:
        signal.signal(number, lambda n, frame: got.append((n, threading.current_thread().name)))
    return got


def time_out(number, frame):
    raise TimeoutError("alarm")


def a_handler_has_run_when_kill_returns():
    got = recording(SIGUSR1, SIGUSR2)
    os.kill(os.getpid(), SIGUSR1)
    first = got[:]
    signal.raise_signal(SIGUSR2)
    signal.pthread_kill(threading.get_ident(), SIGUSR1)
    return first, got


def a_handler_runs_in_the_main_thread():
    got = recording(SIGUSR1)
    threading.Timer(SOON, signal.pthread_kill, (threading.get_ident(), SIGUSR1)).start()
    signal.pause()
    return got


def a_sleep_goes_on_after_a_handler():
    got, began = recording(SIGALRM), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, SOON)
    time.sleep(5 * SOON)
    return got, time.monotonic() - began >= 5 * SOON


def a_handler_that_raises_ends_any_wait():
    signal.signal(SIGALRM, time_out)
    ours, _theirs = socket.socketpair()
    lock = threading.Lock()
    lock.acquire()
    waits = [
        lambda: time.sleep(60),
        lambda: ours.recv(1),
        lambda: select.select([ours], [], []),
        lock.acquire,
        threading.Event().wait,
        queue.Queue().get,
        lambda: asyncio.run(asyncio.sleep(60)),
        lambda: [None for _ in iter(time.monotonic, None)],
    ]
    ended = []
    for wait in waits:
        try:
            signal.setitimer(signal.ITIMER_REAL, 3 * SOON)
            wait()
        except TimeoutError as error:
            ended.append(str(error))
    return ended


def timers_repeat_and_are_cancelled():
    got = recording(SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, SOON, SOON)
    while len(got) < 3:
        signal.pause()
    interval = signal.setitimer(signal.ITIMER_REAL, 0)[1]
    return interval, signal.alarm(50), signal.alarm(0), signal.getitimer(signal.ITIMER_REAL)


def a_blocked_signal_waits():
    got = recording(SIGUSR1)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGUSR1, signal.SIGKILL])
    for _ in range(2):
        signal.raise_signal(SIGUSR1)
    held = got[:], signal.sigpending()
    return held, signal.pthread_sigmask(signal.SIG_SETMASK, before), got


def a_thread_inherits_the_mask_and_waits():
    signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
    got = []
    waiter = threading.Thread(target=lambda: got.append(signal.sigwait([SIGTERM])))
    waiter.start()
    os.kill(os.getpid(), SIGTERM)
    waiter.join()
    return got, signal.sigtimedwait([SIGTERM], SOON)


def the_wakeup_descriptor_gets_the_number():
    recording(SIGUSR1)
    ours, theirs = socket.socketpair()
    reader, writer = os.pipe()
    for number in (theirs.fileno(), writer):
        theirs.setblocking(False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(number)
        signal.raise_signal(SIGUSR1)
    found = ours.recv(9), os.read(reader, 9), signal.set_wakeup_fd(-1) == writer
    os.close(reader)
    os.close(writer)
    return found


def a_loop_calls_its_handlers():
    async def main():
        loop, got = asyncio.get_running_loop(), asyncio.Queue()
        for number in (SIGTERM, SIGUSR1):
            loop.add_signal_handler(number, got.put_nowait, number.name)
        loop.call_later(SOON, os.kill, os.getpid(), SIGTERM)
        return await got.get(), [loop.remove_signal_handler(SIGUSR1) for _ in range(2)]

    return asyncio.run(main()), signal.getsignal(SIGTERM)


def sigint_interrupts():
    steps = []

    async def main():
        signal.raise_signal(SIGINT)
        try:
            await asyncio.sleep(60)
        finally:
            steps.append("cancelled")

    signal.signal(SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
    return steps


def some_are_ignored():
    signal.signal(SIGTERM, signal.SIG_IGN)
    for number in (SIGTERM, signal.SIGCHLD, signal.SIGWINCH, signal.SIGPIPE, 0):
        os.kill(os.getpid(), number)
    return signal.getsignal(signal.SIGPIPE), signal.signal(SIGTERM, signal.SIG_DFL)


def bad_calls_are_refused():
    errors = []

    def attempt(call, *args):
        try:
            call(*args)
        except Exception as error:
            errors.append(type(error).__name__)

    attempt(signal.signal, signal.SIGKILL, time_out)
    attempt(signal.signal, 1_000, time_out)
    attempt(signal.signal, SIGUSR1, "text")
    attempt(os.kill, os.getpid(), 1_000)
    attempt(signal.setitimer, signal.ITIMER_REAL, -1)
    other = threading.Thread(target=attempt, args=(signal.signal, SIGUSR1, time_out))
    other.start()
    other.join()
    return errors


PROGRAMS = [
    a_handler_has_run_when_kill_returns,
    a_handler_runs_in_the_main_thread,
    a_sleep_goes_on_after_a_handler,
    a_handler_that_raises_ends_any_wait,
    timers_repeat_and_are_cancelled,
    a_blocked_signal_waits,
    a_thread_inherits_the_mask_and_waits,
    the_wakeup_descriptor_gets_the_number,
    a_loop_calls_its_handlers,
    sigint_interrupts,
    some_are_ignored,
    bad_calls_are_refused,
]

if __name__ == "__main__":
    print(repr(globals()[sys.argv[1]]()))
