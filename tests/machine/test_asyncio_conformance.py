"""One suite, run on the real asyncio loop (over loopback) and on Worldline's."""

import asyncio
import contextvars
import os
import queue
import select
import socket
import ssl
import sys
import threading
import time

import pytest
import trustme

import worldline as wl

CASES = []


def add_case(main, expected, name, since):
    too_old = pytest.mark.skipif(sys.version_info < since, reason="it needs a later Python")
    CASES.append(pytest.param(main, expected, id=name, marks=too_old))


def case(expected, since=()):
    return lambda function: add_case(function, expected, function.__name__, since)


async def serving(handler, **options):
    server = await asyncio.start_server(handler, "127.0.0.1", 0, **options)
    return server, server.sockets[0].getsockname()[1]


async def shout(reader, writer):
    while line := await reader.readline():
        writer.write(line.upper())
        await writer.drain()
    writer.close()


@case(["soon", "a0", "b0", "a1", "b1"])
async def tasks_take_turns():
    order = []

    async def worker(name):
        for turn in range(2):
            order.append(f"{name}{turn}")
            await asyncio.sleep(0)

    asyncio.get_running_loop().call_soon(order.append, "soon")
    await asyncio.gather(worker("a"), worker("b"))
    return order


@case([1, 2, 3])
async def timers_fire_by_deadline():
    sleeps = [asyncio.sleep(n * 0.05, n) for n in (3, 1, 2)]
    return [await done for done in asyncio.as_completed(sleeps)]


@case((True, True))
async def clocks_pass_with_sleep():
    loop, began = asyncio.get_running_loop(), time.monotonic()
    start = loop.time()
    await asyncio.sleep(0.02)
    return loop.time() - start >= 0.019, time.monotonic() - began >= 0.019


@case(["timeout", "wait_for", "kept"])
async def timeouts():
    seen = []
    try:
        async with asyncio.timeout(0.01):
            await asyncio.sleep(5)
    except TimeoutError:
        seen.append("timeout")
    inner = asyncio.ensure_future(asyncio.sleep(0.2, "kept"))
    try:
        await asyncio.wait_for(asyncio.shield(inner), 0.01)
    except TimeoutError:
        seen.append("wait_for")
    return [*seen, await inner]


@case(["cancelled", "boom"])
async def a_task_group_cancels_siblings():
    seen = []

    async def sleeper():
        try:
            await asyncio.sleep(5)
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    async def failing():
        raise ValueError("boom")

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(sleeper())
            group.create_task(failing())
    except* ValueError as errors:
        seen.append(str(errors.exceptions[0]))
    return seen


@case([0, 1, 2, 3])
async def locks_and_queues_are_fair():
    lock, queue = asyncio.Lock(), asyncio.Queue(1)

    async def producer(number):
        async with lock:
            await queue.put(number)

    tasks = [asyncio.create_task(producer(number)) for number in range(4)]
    return [await queue.get() for _ in tasks]


@case(("inner", "outer", 6, "ZeroDivisionError"))
async def contexts_and_executors():
    variable = contextvars.ContextVar("variable")
    variable.set("outer")

    async def inner():
        variable.set("inner")
        return await asyncio.to_thread(variable.get)

    loop = asyncio.get_running_loop()
    total = await loop.run_in_executor(None, sum, [1, 2, 3])
    [error] = await asyncio.gather(asyncio.to_thread(divmod, 1, 0), return_exceptions=True)
    return await asyncio.create_task(inner()), variable.get(), total, type(error).__name__


@case(b"ONE\nTWO\n")
async def a_half_closed_stream_still_reads():
    server, port = await serving(shout)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.writelines([b"one\n", b"two\n"])
    writer.write_eof()
    data = await reader.read()
    writer.close()
    await writer.wait_closed()
    server.close()
    await server.wait_closed()
    return data


@case(1 << 20)
async def a_large_write_survives_flow_control():
    async def flood(reader, writer):
        for _ in range(16):
            writer.write(bytes(1 << 16))
            await writer.drain()
        writer.close()

    server, port = await serving(flood)
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1024)
    await asyncio.sleep(0.02)
    data = await reader.read()
    writer.close()
    server.close()
    return len(data)


@case(["EADDRINUSE", "refused"])
async def ports():
    server, port = await serving(shout)
    seen = []
    try:
        await asyncio.start_server(shout, "127.0.0.1", port)
    except OSError:
        seen.append("EADDRINUSE")
    server.close()
    try:
        await asyncio.open_connection("127.0.0.1", port)
    except ConnectionRefusedError:
        seen.append("refused")
    return seen


@case(["made", b"hi", "eof", None])
async def protocols_are_called_in_order():
    loop, seen = asyncio.get_running_loop(), []
    lost = loop.create_future()

    class Listener(asyncio.Protocol):
        def connection_made(self, transport):
            seen.append("made")

        def data_received(self, data):
            seen.append(data)

        def eof_received(self):
            seen.append("eof")

        def connection_lost(self, error):
            lost.set_result(error)

    server = await loop.create_server(Listener, "127.0.0.1", 0)
    sock = socket.socket()
    sock.setblocking(False)
    await loop.sock_connect(sock, server.sockets[0].getsockname())
    transport, _ = await loop.create_connection(asyncio.Protocol, sock=sock)
    transport.write(b"hi")
    transport.close()
    seen.append(await lost)
    server.close()
    return seen


@case((b"PING", True))
async def datagrams():
    loop = asyncio.get_running_loop()
    answer = loop.create_future()

    class Echo(asyncio.DatagramProtocol):
        def datagram_received(self, data, address):
            echo.sendto(data.upper(), address)

    class Asker(asyncio.DatagramProtocol):
        def datagram_received(self, data, address):
            answer.set_result((data, address == echo.get_extra_info("sockname")))

    echo, _ = await loop.create_datagram_endpoint(Echo, local_addr=("127.0.0.1", 0))
    asker, _ = await loop.create_datagram_endpoint(
        Asker, remote_addr=echo.get_extra_info("sockname")
    )
    asker.sendto(b"ping")
    result = await answer
    echo.close()
    asker.close()
    return result


AUTHORITY = trustme.CA()
SERVER_TLS, CLIENT_TLS = (
    ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    ssl.create_default_context(),
)
AUTHORITY.issue_cert("localhost").configure_cert(SERVER_TLS)
AUTHORITY.configure_trust(CLIENT_TLS)


@case((b"SECRET\n", "refused"))
async def tls_checks_the_name():
    server, port = await serving(shout, ssl=SERVER_TLS)
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", port, ssl=CLIENT_TLS, server_hostname="localhost"
    )
    writer.write(b"secret\n")
    line = await reader.readline()
    writer.close()
    await writer.wait_closed()
    try:
        await asyncio.open_connection("127.0.0.1", port, ssl=CLIENT_TLS, server_hostname="other")
    except ssl.SSLCertVerificationError:
        return line, "refused"
    finally:
        server.close()


@case(b"LATER\n")
async def a_stream_can_be_upgraded_to_tls():
    async def upgrade(reader, writer):
        await reader.readline()
        writer.write(b"go\n")
        await writer.start_tls(SERVER_TLS)
        await shout(reader, writer)

    server, port = await serving(upgrade)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"starttls\n")
    await reader.readline()
    await writer.start_tls(CLIENT_TLS, server_hostname="localhost")
    writer.write(b"later\n")
    line = await reader.readline()
    writer.close()
    await writer.wait_closed()
    server.close()
    return line


@case(True)
async def a_busy_wait_lets_time_pass():
    flag = []
    asyncio.get_running_loop().call_later(0.003, flag.append, True)
    while not flag:
        await asyncio.sleep(0)
    return flag[0]


@case(["own", "own"])
async def each_thread_has_its_own_current_task():
    async def blocks():
        task = asyncio.current_task()
        time.sleep(0.01)
        return "own" if asyncio.current_task() is task else "another"

    return await asyncio.gather(*(asyncio.to_thread(asyncio.run, blocks()) for _ in range(2)))


@case("made" if sys.version_info >= (3, 15) else "started")
async def a_handler_gets_its_servers_context():
    variable, seen = contextvars.ContextVar("variable"), asyncio.Queue()

    def note(reader, writer):
        seen.put_nowait(variable.get())
        writer.close()

    variable.set("made")
    server, port = await serving(note, start_serving=False)
    variable.set("started")
    await server.start_serving()
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    found = await seen.get()
    writer.close()
    server.close()
    return found


@case((["name", "eager_start"], ["child", "parent"]), since=(3, 14))
async def a_task_factory_gets_every_option():
    given, order = [], []

    def factory(loop, coroutine, **options):
        given.extend(options)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def child():
        order.append("child")

    asyncio.get_running_loop().set_task_factory(factory)
    asyncio.create_task(child(), name="child", eager_start=True).result()
    asyncio.get_running_loop().set_task_factory(None)
    return given, [*order, "parent"]


@case(2, since=(3, 14))
async def nested_eager_tasks_have_their_own_names():
    async def inner():
        return asyncio.current_task().get_name()

    async def outer():
        return {await inner(), await asyncio.create_task(inner(), eager_start=True)}

    return len(await asyncio.create_task(outer(), eager_start=True))


def in_a_thread(expected, since=()):
    """A case that blocks, run on one of the loop's workers."""

    def add(function):
        async def main():
            return await asyncio.to_thread(function)

        add_case(main, expected, function.__name__, since)

    return add


@in_a_thread((False, True, True, "release unlocked lock", "cannot release un-acquired lock"))
def locks_time_out_and_refuse_misuse():
    plain, again, said = threading.Lock(), threading.RLock(), []
    with plain, again:
        found = plain.acquire(timeout=0.01), plain.locked(), again.acquire(blocking=False)
        again.release()
    for lock in (plain, again):
        with pytest.raises(RuntimeError) as caught:
            lock.release()
        said.append(str(caught.value))
    return (*found, *said)


@in_a_thread(([0, 1, 2], False, [0, 1]))
def queues_and_barriers_hand_over():
    items, barrier, places = queue.Queue(maxsize=1), threading.Barrier(2), queue.SimpleQueue()

    def produce():
        for item in range(3):
            items.put(item)
        places.put(barrier.wait())

    (thread := threading.Thread(target=produce)).start()
    taken = [items.get() for _ in range(3)]
    places.put(barrier.wait())
    thread.join()
    with pytest.raises(queue.Empty):
        items.get(timeout=0.01)
    return taken, thread.is_alive(), sorted([places.get(), places.get()])


@in_a_thread(([], b"hi\n", b""))
def blocking_sockets_time_out_and_half_close():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), timeout=0.01) as near,
        server.accept()[0] as far,
    ):
        with pytest.raises(TimeoutError):
            near.recv(1)
        idle = select.select([far], [], [], 0.01)[0]
        near.sendall(b"hi\n")
        near.shutdown(socket.SHUT_WR)
        with far.makefile("rb") as file:
            return idle, file.readline(), file.read()


@in_a_thread(b"secret")
def blocking_sockets_carry_tls():
    def answer():
        with SERVER_TLS.wrap_socket(server.accept()[0], server_side=True) as far:
            far.sendall(far.recv(100))

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=answer)).start()
        plain = socket.create_connection(server.getsockname())
        with CLIENT_TLS.wrap_socket(plain, server_hostname="localhost") as near:
            near.sendall(b"secret")
            thread.join()
            return near.recv(100)


@in_a_thread(["given", "empty"], since=(3, 14))
def a_thread_runs_in_the_context_that_it_is_given():
    variable, context, seen = contextvars.ContextVar("variable"), contextvars.Context(), []
    variable.set("parent's")
    context.run(variable.set, "given")
    for given in (context, None):
        thread = threading.Thread(target=lambda: seen.append(variable.get("empty")), context=given)
        thread.start()
        thread.join()
    return seen


@in_a_thread((True, True, False), since=(3, 14))
def a_reentrant_lock_says_if_it_is_held():
    lock = threading.RLock()
    with lock:
        held = lock.locked(), threading.Condition(lock).locked()
    return (*held, lock.locked())


@in_a_thread((2, b"hi."), since=(3, 14))
def readinto_reads_a_socket():
    near, far = socket.socketpair()
    with near, far:
        near.sendall(b"hi")
        return os.readinto(far.fileno(), buffer := bytearray(b"...")), bytes(buffer)


def in_a_world(main):
    result = wl.replay(wl.scenario(lambda world: world.process("host", main)))
    assert result.verdict == "PASS", (result.failures, result.unknown)
    return result.trace.state("host").result


@pytest.mark.parametrize(
    "run", [lambda main: asyncio.run(main()), in_a_world], ids=["real", "worldline"]
)
@pytest.mark.parametrize(("main", "expected"), CASES)
def test_both_loops_agree(run, main, expected):
    assert run(main) == expected
