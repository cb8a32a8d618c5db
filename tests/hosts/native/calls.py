"""Each function uses one family of system calls, and returns what any Linux machine must give.

Run as a program, it prints the result of the function that its argument names.
"""

import errno
import fcntl
import mmap
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time


def refusal(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def forked(work):
    if not (pid := os.fork()):
        os._exit(work() or 0)
    return pid


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def pipes():
    reader, writer = os.pipe()
    child = forked(lambda: os.write(writer, bytes(200_000)) != 200_000)
    os.close(writer)
    with open(reader, "rb") as pipe:
        found = [len(pipe.read()), status_of(child)]
    reader, writer = os.pipe2(os.O_NONBLOCK)
    found += [refusal(os.read, reader, 1), os.write(writer, bytes(100_000))]
    found.append(refusal(os.write, writer, b"x"))
    os.close(reader)
    return [*found, refusal(os.write, writer, b"x")]


def programs():
    shell = subprocess.run("echo a b | wc -w; exit 3", shell=True, capture_output=True, text=True)
    piped = subprocess.run(["sh", "-c", "yes | head -n 1"], capture_output=True, text=True)
    missing = refusal(subprocess.run, ["/no/such/program"])
    return shell.stdout, shell.returncode, piped.stdout, missing, refusal(os.wait)


def children():
    sleeper = forked(lambda: time.sleep(60))
    running = os.waitpid(sleeper, os.WNOHANG)
    os.kill(sleeper, signal.SIGTERM)
    crasher = forked(os.abort)
    info = os.waitid(os.P_PID, crasher, os.WEXITED)
    return running, status_of(sleeper), info.si_pid == crasher, info.si_status


def signals():
    seen = []
    signal.signal(signal.SIGUSR1, lambda *_: seen.append("handled"))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
    os.kill(os.getpid(), signal.SIGUSR1)
    seen.append(sorted(signal.sigpending()))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    seen.append("unblocked")
    parent = os.getpid()
    child = forked(lambda: os.kill(parent, signal.SIGUSR2))
    seen += [signal.sigwaitinfo([signal.SIGUSR2]).si_pid == child, status_of(child)]
    return seen, signal.sigtimedwait([signal.SIGUSR2], 0.01)


def timers():
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    began = time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        os.read(os.pipe()[0], 1)
    except TimeoutError:
        return 0.05 <= time.monotonic() - began < 5, signal.alarm(9), signal.alarm(0)


def threads():
    barrier, totals = threading.Barrier(4), []

    def work(number):
        barrier.wait()
        totals.append(number)

    started = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()
    return sorted(totals), threading.Event().wait(0.01)


def pools():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, range(-3, 1))


def polling():
    one, other = socket.socketpair()
    counter = os.eventfd(0)
    with select.epoll() as epoll:
        epoll.register(one, select.EPOLLIN | select.EPOLLET)
        epoll.register(counter, select.EPOLLIN | select.EPOLLONESHOT)
        found = [epoll.poll(0.01)]
        other.send(b"ab")
        os.eventfd_write(counter, 2)
        found += [[events for _, events in epoll.poll(0)] for _ in range(2)]
    found.append([len(each) for each in select.select([one, other], [other], [], 0)])
    other.close()
    (poller := select.poll()).register(one, select.POLLIN)
    return found, poller.poll(0)[0][1], os.eventfd_read(counter), one.recv(9), one.recv(9)


def unix_sockets():
    with tempfile.TemporaryDirectory() as folder:
        path, client = f"{folder}/socket", socket.socket(socket.AF_UNIX)
        found = [refusal(client.connect, path)]
        server = socket.create_server(path, family=socket.AF_UNIX)
        found.append(refusal(socket.socket(socket.AF_UNIX).bind, path))
        client.connect(path)
        reader, writer = os.pipe()
        socket.send_fds(client, [b"a pipe"], [writer])
        os.close(writer)
        message, [passed], *_ = socket.recv_fds(server.accept()[0], 99, 1)
        os.write(passed, b"through")
        os.close(passed)
        server.close()
        found.append(refusal(socket.socket(socket.AF_UNIX).connect, path))
        return found, message, os.read(reader, 99), os.read(reader, 99)


def internet_sockets():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        peer, address = server.accept()
        client.sendall(b"abc")
        client.shutdown(socket.SHUT_WR)
        found = [peer.recv(2, socket.MSG_PEEK), peer.recv(9, socket.MSG_WAITALL), peer.recv(9)]
        taken = refusal(socket.socket().bind, server.getsockname())
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("127.0.0.1", 0))
    datagrams.sendto(b"long", datagrams.getsockname())
    return found, address == client.getsockname(), taken, datagrams.recv(2)


def files():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.umask(0o027)
        os.mkdir("inner")
        with open("inner/a", "w") as file:
            file.write("text")
        os.symlink(f"{folder}/inner/a", "link")
        os.rename("inner/a", "inner/b")
        found = [os.path.exists("link"), os.readlink("link") == f"{folder}/inner/a"]
        os.link("inner/b", "inner/a")
        os.truncate("link", 2)
        os.utime("link", (5, 7))
        status = os.stat("inner/b")
        found += [oct(status.st_mode), status.st_nlink, status.st_size, status.st_mtime]
        found += [os.getcwd() == os.path.realpath(folder), sorted(os.listdir("inner"))]
        return found, refusal(os.rmdir, "inner"), refusal(os.mkdir, "inner")


def locks_and_shared_memory():
    memory = mmap.mmap(-1, 9)
    with tempfile.NamedTemporaryFile() as file:
        fcntl.flock(file, fcntl.LOCK_EX)

        def follow():
            with open(file.name) as own:
                refused = refusal(fcntl.flock, own, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.write(writer, b".")
                fcntl.flock(own, fcntl.LOCK_EX)
                memory.write(memory[:1] + refused.encode())

        reader, writer = os.pipe()
        child = forked(follow)
        os.read(reader, 1)
        time.sleep(0.02)
        memory[:1] = b"!"
        fcntl.flock(file, fcntl.LOCK_UN)
        return status_of(child), memory[:7]


FAMILIES = [
    pipes, programs, children, signals, timers, threads, pools, polling, unix_sockets,
    internet_sockets, files, locks_and_shared_memory,
]  # fmt: skip

if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
