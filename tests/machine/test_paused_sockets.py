"""A pause can hold a process inside a send until the answer is there. No wake-up is lost."""

import asyncio
import select
import socket

import pytest

import worldline as wl

LARGE = 8 << 20  # More than both buffers hold.


async def server():
    async def count(reader, writer):
        writer.write(b"%d" % len(await reader.read()))
        writer.close()

    class Echo(asyncio.DatagramProtocol):
        def connection_made(self, transport):
            self.transport = transport

        def datagram_received(self, data, address):
            self.transport.sendto(data, address)

    await asyncio.get_running_loop().create_datagram_endpoint(Echo, local_addr=("0.0.0.0", 53))
    await (await asyncio.start_server(count, port=80)).serve_forever()


async def streams(size=3):
    reader, writer = await asyncio.open_connection("server", 80)
    writer.write(bytes(size))
    await writer.drain()
    writer.write_eof()
    assert int(await reader.read()) == size
    writer.close()
    await writer.wait_closed()


async def full_buffers():
    await streams(LARGE)


async def loop_sockets():
    loop, sock = asyncio.get_running_loop(), socket.socket()
    sock.setblocking(False)
    await loop.sock_connect(sock, (socket.gethostbyname("server"), 80))
    await loop.sock_sendall(sock, b"abc")
    sock.shutdown(socket.SHUT_WR)
    assert await loop.sock_recv(sock, 9) == b"3"


async def refused():
    try:
        await asyncio.open_connection("server", 81)
    except ConnectionRefusedError:
        return
    raise AssertionError("it connected")


async def datagrams():
    loop, sock = asyncio.get_running_loop(), socket.socket(type=socket.SOCK_DGRAM)
    sock.setblocking(False)
    await loop.sock_connect(sock, (socket.gethostbyname("server"), 53))
    await loop.sock_sendall(sock, b"abc")
    assert await loop.sock_recv(sock, 9) == b"abc"


def blocking():
    with socket.create_connection(("server", 80)) as sock:
        sock.sendall(b"abc")
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(9) == b"3"


def edge_triggered():
    sock, poller = socket.socket(), select.epoll()
    sock.setblocking(False)
    sock.connect_ex(("server", 80))
    poller.register(sock, select.EPOLLOUT | select.EPOLLET)
    assert poller.poll()


@pytest.mark.parametrize(
    "client", [streams, full_buffers, loop_sockets, refused, datagrams, blocking, edge_triggered]
)
def test_a_client_ends_wherever_it_is_paused(client):
    @wl.scenario(tick="ms")
    def paused(world):
        world.process("server", server, daemon=True)
        world.process("client", client, after="server:80")
        world.allow(wl.Pause(at_least=5, up_to=5, until=20), budget=1)
        world.check(wl.eventually("done")(lambda trace: trace.state("client").done))
        world.stop(at=500)

    result = wl.explore(paused, strategy="exhaustive")
    assert result.verdict == "PASS", (result.failures, result.unknown)
    assert result.stop_reason == "covered"
