"""Faults on connections, and socket options. Each test names the source of what it pins.

Where Linux can show the same thing on its loopback, the test runs the same code there.
"""

import asyncio
import contextlib
import ctypes
import errno
import http.client
import os
import select
import socket
import ssl
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from socket import IPPROTO_TCP, SOL_SOCKET

import psycopg
import pytest
import trustme
from conftest import need_servers
from helpers import search

import worldline as wl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it compares with a real Linux")
BOTH_WAYS = [["client", "server"], ["server", "client"]]
A_TENTH = struct.pack("ll", 0, 100_000)


def attempt(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")


def world_of(*faults, check=None, stop=9_000_000, **mains):
    @wl.scenario(tick="ms")
    def scenario(world):
        for name, main in mains.items():
            world.process(name, main, daemon=True)
        world.allow(*faults)
        world.check(*[check] if check else [])
        world.stop(at=stop)

    return scenario


def replayed(*schedule, **mains):
    """What each process returns."""
    replay = wl.replay(world_of(**mains), schedule)
    assert replay.verdict == "PASS" and not replay.unapplied, replay
    return [replay.trace.state(name).result for name in mains]


def explored(*faults, stop=9_000_000, **mains):
    """Each result that the last process gives in any world, and the search's own result."""
    seen = set()
    noted = wl.invariant("noted")(lambda trace: seen.add(trace.state([*mains][-1]).result))
    return seen, search(world_of(*faults, check=noted, stop=stop, **mains), strategy="exhaustive")


def accepted():
    with socket.create_server(("", 80)) as listener:
        return listener.accept()[0]


def dialled():
    return socket.create_connection(("server", 80))


def read_all(sock):
    data = b""
    while isinstance(more := attempt(sock.recv, 1 << 20), bytes) and more:
        data += more
    return data, more


def cut(ticks, kind="partition", links=BOTH_WAYS, at=5):
    return {"kind": kind, "links": links, "at": at, "for": ticks}


# Inside a message

HEAD, ASK = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n"


def answering(*writes, wrap=lambda sock: sock):
    def server():
        with contextlib.suppress(OSError), wrap(accepted()) as peer:
            peer.recv(99)
            for data in writes:
                peer.sendall(data)

    return server


def fetch(wrap=lambda sock: sock):
    (sock := wrap(dialled())).sendall(ASK)
    return read_all(sock)[0]


@pytest.mark.parametrize("writes", [(HEAD, b"a lamp"), (HEAD + b"a lamp",)])
def test_a_reset_falls_between_a_head_and_its_body_and_inside_the_body(writes):
    """RFC 9293, section 3.7: segments need not end where writes do."""
    seen, result = explored(wl.Reset(on=["Response"]), server=answering(*writes), client=fetch)
    assert {b"", HEAD, HEAD + b"a l", HEAD + b"a lamp"} <= seen
    assert result.evidence == "EMPIRICALLY_VALIDATED"
    assert any("some of its offsets" in sentence for sentence in result.assumptions)


def test_a_short_write_is_reset_at_every_offset():
    server, fault = answering(b"hello"), wl.Reset(links=[("server", "client")])
    seen, result = explored(
        fault, server=server, client=lambda: (s := dialled()).send(b"?") and read_all(s)[0]
    )
    assert seen == {b"hello"[:size] for size in range(6)}
    assert result.evidence == "PROVED_WITHIN_MODEL"


def test_a_reset_falls_after_a_length_field():
    framed = (40).to_bytes(4) + b"x" * 40
    seen, _ = explored(
        wl.Reset(links=[("server", "client")]),
        server=answering(framed),
        client=lambda: (sock := dialled()).send(b"?") and read_all(sock)[0],
    )
    assert framed[:4] in seen


def test_a_split_is_tried_after_the_head_early():
    def client():
        (sock := dialled()).sendall(ASK)
        assert sock.recv(999) != HEAD

    scenario = world_of(
        wl.Split(on=["Response"]), server=answering(HEAD + b"a lamp"), client=client
    )
    [failure] = search(scenario, branches=8).failures
    assert failure.schedule[0]["by"] == len(HEAD)


def test_a_reset_falls_between_the_records_of_one_write_under_tls():
    """RFC 8446, section 5.1: a record holds at most 2^14 bytes."""
    authority, serving = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("server").configure_cert(serving)
    authority.configure_trust(trusting := ssl.create_default_context())
    response = b"HTTP/1.1 200 OK\r\n\r\n".ljust(40_000)
    seen, result = explored(
        wl.Reset(on=["Response"]),
        server=answering(response, wrap=lambda sock: serving.wrap_socket(sock, server_side=True)),
        client=lambda: len(
            fetch(lambda sock: trusting.wrap_socket(sock, server_hostname="server"))
        ),
    )
    assert seen == {0, 16_384, 32_768, 40_000} and result.evidence == "PROVED_WITHIN_MODEL"


@pytest.mark.parametrize("on", ["Request", "Response"])
def test_a_proxy_closes_the_connection_after_its_error(on):
    """RFC 9112, section 9.6: a server that sends `Connection: close` then closes."""

    def server():
        requests, peer = 0, accepted()
        while peer.recv(99):
            requests += 1
            peer.sendall(HEAD + b"a lamp")
        return requests

    def client():
        with dialled() as sock:
            sock.sendall(ASK)
            data, end = read_all(sock)
            sock.sendall(ASK)
        return data[:12], end

    fault = {"kind": "httperror", "schema": on, "subject": "GET /", "status": 502}
    fault |= dict(zip(("from", "to"), BOTH_WAYS[on == "Response"], strict=True))
    results = replayed(fault, server=server, client=client)
    assert results == [on == "Response", (b"HTTP/1.1 502", b"")]


def test_a_proxy_reads_the_rest_of_a_large_request():
    def client():
        (connection := http.client.HTTPConnection("server")).request("PUT", "/", bytes(9_000_000))
        return connection.getresponse().status

    fault = {"kind": "httperror", "from": "client", "to": "server", "status": 503}
    fault |= {"schema": "Request", "subject": "PUT /"}
    assert replayed(fault, server=lambda: read_all(accepted()), client=client) == [(b"", b""), 503]


# Giving up on a peer


def keep_alive(sock, probes=1):
    sock.setsockopt(SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    sock.setsockopt(IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    sock.setsockopt(IPPROTO_TCP, socket.TCP_KEEPCNT, probes)


def user_timeout(sock, milliseconds=500):
    sock.setsockopt(IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


IMPATIENCE = {
    "none": ((), "timeout"),
    "keep-alive": ((keep_alive,), "ETIMEDOUT"),
    "many probes": ((lambda sock: keep_alive(sock, 9),), "timeout"),
    "many probes, and a user timeout": ((lambda s: keep_alive(s, 9), user_timeout), "ETIMEDOUT"),
    "no probes behind a write": ((keep_alive, lambda sock: sock.send(b"?")), "timeout"),
    "user timeout": ((user_timeout, lambda sock: sock.send(b"?")), "ETIMEDOUT"),
    "user timeout while idle": ((user_timeout,), "timeout"),
}


def waits_in_vain(sock, steps):
    time.sleep(0.01)
    for step in steps:
        step(sock)
    sock.settimeout(3.5)
    return attempt(sock.recv, 1)


def really_cut_off(steps):
    """A socket filter that accepts nothing stands for the partition."""
    with contextlib.ExitStack() as stack:
        sock, peer = connected(stack)
        drop = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF_RET 0
        peer.setsockopt(SOL_SOCKET, 26, struct.pack("HL", 1, ctypes.addressof(drop)))
        return waits_in_vain(sock, steps)


def holds():
    with accepted():
        time.sleep(8_000)


def test_linux_gives_up_as_the_table_says():
    with ThreadPoolExecutor(len(IMPATIENCE)) as pool:
        found = pool.map(really_cut_off, [steps for steps, _ in IMPATIENCE.values()])
    assert list(found) == [expected for _, expected in IMPATIENCE.values()]


@pytest.mark.parametrize("name", IMPATIENCE)
@pytest.mark.parametrize(
    "fault", [cut(9_000), cut(9_000, "hold", BOTH_WAYS[:1]), cut(9_000, links=BOTH_WAYS[1:])]
)
def test_a_cut_in_either_direction_trips_a_timeout(name, fault):
    """tcp(7): SO_KEEPALIVE, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT and TCP_USER_TIMEOUT."""
    steps, expected = IMPATIENCE[name]
    assert (
        replayed(fault, server=holds, client=lambda: waits_in_vain(dialled(), steps))[1] == expected
    )


@pytest.mark.parametrize("name", ["keep-alive", "user timeout"])
@pytest.mark.parametrize(
    "fault", [cut(800), {"kind": "pause", "role": "server", "at": 5, "for": 9_000}]
)
def test_a_short_cut_or_a_long_pause_trips_none(name, fault):
    """signal(7): SIGSTOP stops a process. Its kernel still acknowledges."""
    steps, _ = IMPATIENCE[name]
    assert (
        replayed(fault, server=holds, client=lambda: waits_in_vain(dialled(), steps))[1]
        == "timeout"
    )


def test_a_cut_that_loses_only_probes_is_not_idle():
    fault = wl.Partition(at_least=5_000, up_to=5_000, links=BOTH_WAYS[1:], between=(50, 50))
    seen, result = explored(
        fault, server=holds, client=lambda: waits_in_vain(dialled(), [keep_alive])
    )
    assert seen == {"timeout", "ETIMEDOUT"} and result.verdict == "PASS" and not result.idle_faults


def test_two_cuts_add_up():
    schedule = cut(700, links=BOTH_WAYS[1:]), cut(700, links=BOTH_WAYS[1:], at=600)
    steps, _ = IMPATIENCE["user timeout"]
    found = replayed(*schedule, server=holds, client=lambda: waits_in_vain(dialled(), steps))
    assert found[1] == "ETIMEDOUT"


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (cut(900_000), [b"?", b""]),
        (cut(1_000_000), ["timeout", "ETIMEDOUT"]),
        (cut(1_000_000, "hold"), [b"?", "ETIMEDOUT"]),
        (cut(1_000_000, links=BOTH_WAYS[1:]), [b"?", "ETIMEDOUT"]),
    ],
)
def test_a_write_is_retransmitted_only_so_long(fault, expected):
    """tcp(7), tcp_retries2. What was lost and never sent again does not arrive."""

    def server():
        (peer := accepted()).settimeout(2_000)
        return attempt(peer.recv, 1)

    def client():
        sock = dialled()
        time.sleep(0.01)
        return sock.send(b"?") and attempt(sock.recv, 1)

    assert replayed(fault, server=server, client=client) == expected


def test_a_probe_finds_that_the_peer_gave_up():
    """RFC 9293, section 3.5.1: a segment for a connection that is gone draws a reset."""

    def waits(sock, probes):
        keep_alive(sock, probes)
        return attempt(sock.recv, 1)

    mains = {"server": lambda: waits(accepted(), 9), "client": lambda: waits(dialled(), 1)}
    assert replayed(cut(5_000), **mains) == ["ECONNRESET", "ETIMEDOUT"]


@pytest.mark.parametrize(
    ("option", "ticks", "expected"),
    [
        ((socket.TCP_NODELAY, 1), 100_000, None),
        ((socket.TCP_NODELAY, 1), 200_000, "ETIMEDOUT"),
        ((socket.TCP_SYNCNT, 1), 4_000, "ETIMEDOUT"),
        ((socket.TCP_USER_TIMEOUT, 1_500), 2_000, "ETIMEDOUT"),
    ],
)
@pytest.mark.parametrize("links", [BOTH_WAYS[:1], BOTH_WAYS[1:]])
def test_connecting_gives_up(option, ticks, expected, links):
    """tcp(7): tcp_syn_retries, TCP_SYNCNT and TCP_USER_TIMEOUT."""

    def client():
        (sock := socket.socket()).setsockopt(IPPROTO_TCP, *option)
        return attempt(sock.connect, ("server", 80))

    assert replayed(cut(ticks, links=links, at=0), server=holds, client=client)[1] == expected


def test_an_asyncio_stream_is_told_of_the_timeout():
    async def client():
        reader, writer = await asyncio.open_connection("server", 80)
        keep_alive(writer.get_extra_info("socket"))
        with pytest.raises(TimeoutError) as raised:
            await reader.read()
        return raised.value.errno

    assert replayed(cut(9_000), server=holds, client=client)[1] == errno.ETIMEDOUT


@pytest.mark.parametrize(
    ("options", "pause", "expected"),
    [
        ("", 0, "answered"),
        ("tcp_user_timeout=1000", 0.2, "timed out"),
        ("keepalives_idle=1 keepalives_interval=1 keepalives_count=1", 0, "timed out"),
    ],
)
def test_the_options_of_libpq(options, pause, expected):
    """PostgreSQL's manual, "Parameter Key Words"."""
    need_servers()

    def client():
        connection = psycopg.connect(f"host=server user=postgres {options}", autocommit=True)
        time.sleep(pause)
        try:
            return connection.execute("select 'answered', pg_sleep(1)").fetchone()[0]
        except psycopg.OperationalError as error:
            return "timed out" if "timed out" in str(error) else str(error)

    @wl.scenario(tick="ms")
    def scenario(world):
        world.postgres("server")
        world.process("client", client)
        world.stop(at=20_000)

    assert wl.replay(scenario, [cut(9_000, at=100)]).trace.state("client").result == expected


# A reset that is lost


def aborts(*writes, after=0.01):
    def server():
        with accepted() as peer:
            time.sleep(after)
            for data in writes:
                peer.send(data)
            peer.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    return server


def timed_read(sock, seconds=10):
    sock.settimeout(seconds)
    return attempt(sock.recv, 9), wl.context().now // 100


AFTER_A_LOST_RESET = {
    "waits": (lambda sock: None, "timeout"),
    "writes": (lambda sock: sock.send(b"?"), "ECONNRESET"),
    "shuts down": (lambda sock: sock.shutdown(socket.SHUT_WR), "ECONNRESET"),
    "probes": (keep_alive, "ECONNRESET"),
}


def goes_on(sock, step):
    step(sock)
    sock.settimeout(1.5)
    return attempt(sock.recv, 9)


def really_half_open(step):
    with contextlib.ExitStack() as stack:
        sock, peer = connected(stack)
        drop = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
        sock.setsockopt(SOL_SOCKET, 26, struct.pack("HL", 1, ctypes.addressof(drop)))
        peer.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()
        time.sleep(0.1)
        sock.setsockopt(SOL_SOCKET, 27, 0)  # SO_DETACH_FILTER
        return goes_on(sock, step)


def test_linux_never_sends_a_reset_again():
    steps, expected = zip(*AFTER_A_LOST_RESET.values(), strict=True)
    with ThreadPoolExecutor(len(steps)) as pool:
        assert tuple(pool.map(really_half_open, steps)) == expected


@pytest.mark.parametrize("name", AFTER_A_LOST_RESET)
@pytest.mark.parametrize("crashes", [False, True])
def test_a_lost_reset_leaves_the_peer_half_open(name, crashes):
    """Linux's tcp_send_active_reset queues nothing. RFC 9293, section 3.5.1, has what follows."""
    step, expected = AFTER_A_LOST_RESET[name]

    def client():
        sock = dialled()
        time.sleep(0.1)
        return goes_on(sock, step)

    crash = [{"kind": "crash", "role": "server", "at": 10, "for": 5}] * crashes
    found = replayed(cut(50), *crash, server=holds if crashes else aborts(), client=client)
    assert found[1] == expected


@pytest.mark.parametrize(
    ("kind", "expected"), [("partition", (b"", "timeout")), ("hold", (b"bye", "ECONNRESET"))]
)
def test_a_reset_discards_what_had_yet_to_be_sent_again(kind, expected):
    """RFC 9293, section 3.10.5: ABORT flushes the retransmission queue. A hold loses nothing."""

    def client():
        (sock := dialled()).settimeout(9)
        return read_all(sock)

    assert replayed(cut(500, kind), server=aborts(b"bye"), client=client)[1] == expected


@pytest.mark.parametrize("at", [5, 22])  # Before the write arrives, or only its answer is cut.
def test_a_retransmission_draws_the_reset_again(at):
    """RFC 9293, section 3.10.7.1: each segment for a closed connection is answered."""

    def client():
        sock = dialled()
        time.sleep(0.018)
        sock.send(b"?")
        time.sleep(0.4)
        early = sock.getsockopt(SOL_SOCKET, socket.SO_ERROR)
        time.sleep(0.2)
        return early, attempt(sock.send, b"?")

    fault = cut(500, links=BOTH_WAYS[1:], at=at)
    assert replayed(fault, server=lambda: accepted().close(), client=client)[1] == (0, "EPIPE")


def test_a_refusal_and_a_closed_window_draw_the_reset_again():
    """RFC 9293, sections 3.8.6.1 and 3.10.7.1: the SYN is sent again, and the window is probed."""
    fault = cut(500, links=BOTH_WAYS[1:], at=0)
    assert replayed(fault, server=lambda: 0, client=lambda: attempt(dialled))[1] == "ECONNREFUSED"
    found = replayed(
        cut(500), server=aborts(), client=lambda: attempt(dialled().sendall, bytes(9_000_000))
    )
    assert found[1] == "ECONNRESET"


# Retransmission


def backoff(role):
    return {"kind": "backoff", "role": role, "name": "tcp", "nth": 1}


def writes_twice():
    peer = accepted()
    for data in (b"a", b"b"):
        time.sleep(0.01)
        peer.send(data)
    time.sleep(9_000)


@pytest.mark.parametrize(
    ("ticks", "arrival"), [(50, 2), (300, 4), (500, 8), (2_000, 32), (300_000, 3_248)]
)
def test_a_lost_write_waits_for_the_next_retransmission(ticks, arrival):
    """RFC 6298, section 5.5, from Linux's TCP_RTO_MIN to TCP_RTO_MAX, after one tail loss probe."""

    def client():
        (sock := dialled()).settimeout(900)
        return sock.recv(1), sock.recv(1), wl.context().now // 100

    mains = {"server": writes_twice, "client": client}
    assert replayed(cut(ticks), **mains)[1] == (b"a", b"b", ticks // 100)
    assert replayed(cut(ticks), backoff("server"), **mains)[1] == (b"a", b"b", arrival)


@pytest.mark.parametrize(
    "outage",
    [
        cut(1_500, at=0),
        {
            "kind": "crash",
            "role": "server",
            "at": 1,
            "for": 1_500,
            "how": "power",
            "peers": "silence",
        },
    ],
)
def test_a_lost_syn_waits_for_the_next_retransmission(outage):
    """RFC 6298, section 2.1: the first wait is a second."""
    mains = {"server": holds, "client": lambda: dialled() and wl.context().now // 100}
    assert replayed(outage, backoff("client"), **mains)[1] == 30


def test_a_syn_is_not_sent_again_once_its_socket_is_closed():
    """RFC 9293, section 3.10.4: CLOSE in SYN-SENT deletes the connection."""

    def server():
        (listener := socket.create_server(("", 80))).settimeout(9)
        return attempt(listener.accept)

    mains = {
        "server": server,
        "client": lambda: attempt(socket.create_connection, ("server", 80), 1),
    }
    assert replayed(cut(1_500, at=0), **mains) == ["timeout", "timeout"]


def test_a_lost_acknowledgement_waits_for_the_next_retransmission():
    """The cut ends before TCP_USER_TIMEOUT does, but nothing is sent between the two."""
    steps, _ = IMPATIENCE["user timeout"]
    mains = {"server": holds, "client": lambda: waits_in_vain(dialled(), steps)}
    fault = cut(850, links=BOTH_WAYS[1:])
    assert replayed(fault, **mains)[1] == "timeout"
    assert replayed(fault, backoff("client"), **mains)[1] == "ETIMEDOUT"


@pytest.mark.parametrize(
    ("kind", "stop", "arrivals", "evidence"),
    [
        (wl.Partition, 9_000, {0, 2}, "PROVED_WITHIN_MODEL"),
        (wl.Hold, 9_000, {0}, "PROVED_WITHIN_MODEL"),
        (wl.Partition, 100, {0}, "EMPIRICALLY_VALIDATED"),
    ],
)
def test_a_search_backs_off_at_no_cost_or_gives_no_proof(kind, stop, arrivals, evidence):
    fault = kind(at_least=20, up_to=20, between=(5, 5), roles=[["server"]])
    seen, result = explored(
        fault, stop=stop, server=writes_twice, client=lambda: timed_read(dialled())[1]
    )
    assert (seen, result.evidence) == (arrivals, evidence)


@pytest.mark.parametrize(("ticks", "expected"), [(90_000, b""), (110_000, "timeout")])
def test_a_closed_socket_gives_up_sooner(ticks, expected):
    """tcp(7), tcp_orphan_retries: its end of stream is sent again 8 times."""

    def server():
        with accepted():
            time.sleep(0.01)

    found = replayed(cut(ticks), server=server, client=lambda: timed_read(dialled(), 999)[0])
    assert found[1] == expected


@pytest.mark.parametrize("reuses", [0, 1])
def test_a_restart_without_reuseaddr_gives_no_proof(reuses):
    """ip(7): a bound TCP address is unavailable for some time after it is closed."""

    def server():
        (listener := socket.socket()).setsockopt(SOL_SOCKET, socket.SO_REUSEADDR, reuses)
        listener.bind(("", 80))
        listener.listen()
        time.sleep(1)

    crash = wl.Crash(restart_after=1, how="kill", between=(5, 5))
    _, result = explored(crash, server=server)
    assert result.evidence == ("PROVED_WITHIN_MODEL" if reuses else "EMPIRICALLY_VALIDATED")


# A pause


def test_a_reset_overtakes_an_accept():
    """accept(2) still returns it, and getpeername(2) then gives ENOTCONN."""

    def late_accept(listener):
        peer = listener.accept()[0]
        return attempt(peer.getpeername), attempt(peer.recv, 9), attempt(peer.recv, 9)

    def resets(address):
        with socket.create_connection(address) as sock:
            sock.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return sock.send(b"hi")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        resets(listener.getsockname())
        time.sleep(0.05)
        real = late_accept(listener)
    assert real == ("ENOTCONN", b"hi", "ECONNRESET")
    assert replayed(
        {"kind": "pause", "role": "server", "at": 1, "for": 50},
        server=lambda: late_accept(socket.create_server(("", 80))),
        client=lambda: resets(("server", 80)),
    ) == [real, 2]


def test_the_backlog_of_a_paused_asyncio_server_fills():
    """listen(2): a request that finds the queue full is ignored, and a later try succeeds."""

    async def server():
        await (await asyncio.start_server(lambda *_: None, port=80, backlog=1)).serve_forever()

    def client():
        return [dialled() and wl.context().now // 1000 for _ in range(3)]

    pause = {"kind": "pause", "role": "server", "at": 1, "for": 2_500}
    assert replayed(pause, server=server, client=client)[1] == [0, 0, 3]


def test_a_reply_that_came_during_a_pause_does_not_stop_an_overdue_timeout():
    """asyncio's `_run_once` queues what the selector reported, and then the timers now due."""

    async def client():
        reader, writer = await asyncio.open_connection("server", 80)
        writer.write(b"?")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                return await reader.read(1)
        return "late"

    pause = {"kind": "pause", "role": "client", "at": 3, "for": 50}
    assert replayed(pause, server=answering(b"!"), client=client)[1] == "late"


def test_a_pause_at_any_send_keeps_a_large_stream_whole():
    sent = bytes(range(256)) * 12_000

    def server():
        with accepted() as peer:
            time.sleep(0.003)
            peer.sendall(b"%d" % (read_all(peer) == (sent, b"")))

    def client():
        (sock := dialled()).sendall(sent)
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock)

    pause = wl.Pause(at_least=5, up_to=5, on=["Segment"], roles=["client"])
    assert explored(pause, server=server, client=client)[0] == {(b"1", b"")}


# What one process can show by itself, here and on Linux


def connected(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    sock = stack.enter_context(socket.create_connection(listener.getsockname()))
    return sock, stack.enter_context(listener.accept()[0])


def receive_timeout(stack):
    """socket(7): SO_RCVTIMEO."""
    (sock, peer), listener = connected(stack), socket.create_server(("127.0.0.1", 0))
    yield sock.getsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, 16)
    yield attempt(sock.setsockopt, SOL_SOCKET, socket.SO_RCVTIMEO, 1)
    for each in (sock, stack.enter_context(listener)):
        each.setsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, A_TENTH)
    peer.send(b"ab")
    yield from (sock.recv(5, socket.MSG_WAITALL), attempt(sock.recv, 1), attempt(listener.accept))
    sock.settimeout(0.2)
    yield attempt(sock.recv, 1)


def send_timeout(stack):
    """socket(7): SO_SNDTIMEO."""
    sock, data = connected(stack)[0], bytes(20_000_000)
    sock.setsockopt(SOL_SOCKET, socket.SO_SNDTIMEO, A_TENTH)
    yield from (0 < sock.send(data) < len(data), attempt(sock.sendall, data))


def closed_window(stack):
    """tcp(7): TCP_USER_TIMEOUT also covers data that stays untransmitted."""
    user_timeout(sock := connected(stack)[0], 100)
    sock.settimeout(5)
    yield attempt(lambda: sock.sendall(bytes(1_000_000)) or sock.recv(1))


def full_backlog(stack):
    """listen(2). Linux queues one more than it is asked to."""
    address = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=2)).getsockname()
    for _ in range(4):
        (sock := stack.enter_context(socket.socket())).setsockopt(
            SOL_SOCKET, socket.SO_SNDTIMEO, A_TENTH
        )
        yield attempt(sock.connect, address)


def shared_port(stack):
    """socket(7): SO_REUSEPORT must be set on each socket, the first included."""
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        for shares in ((1, 1), (0, 1), (1, 0)):
            address = ("127.0.0.1", 0)
            for value in shares:
                sock = stack.enter_context(socket.socket(type=kind))
                sock.setsockopt(SOL_SOCKET, socket.SO_REUSEPORT, value)
                yield (failure := attempt(sock.bind, address))
                address = sock.getsockname()
                if kind == socket.SOCK_STREAM and not failure:
                    sock.listen()


def edges(stack):
    """epoll(7): under EPOLLET, only a change is reported."""
    (sock, peer), epoll = connected(stack), stack.enter_context(select.epoll())
    epoll.register(sock, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
    yield attempt(epoll.register, sock)
    for step in (
        bool,
        bool,
        lambda: peer.send(b"ab"),
        lambda: sock.recv(1),
        lambda: peer.send(b"c"),
        lambda: sock.send(b"d"),
        lambda: epoll.modify(sock, select.EPOLLIN | select.EPOLLET),
        bool,
        lambda: peer.shutdown(socket.SHUT_WR),
    ):
        step()
        yield [events for _, events in epoll.poll(0.05)]


def edges_of_a_pipe(stack):
    """The example in epoll(7)."""
    (out, into), epoll = os.pipe(), stack.enter_context(select.epoll())
    stack.callback(os.close, out), stack.callback(os.close, into)
    epoll.register(out, select.EPOLLIN | select.EPOLLET)
    for step in (
        lambda: os.write(into, b"ab"),
        lambda: os.read(out, 1),
        lambda: os.write(into, b"c"),
    ):
        step()
        yield len(epoll.poll(0.05))


def one_shot(stack):
    """epoll_ctl(2): EPOLLONESHOT disables a descriptor until it is armed again, by any thread."""
    (sock, peer), epoll = connected(stack), stack.enter_context(select.epoll())
    yield attempt(epoll.modify, sock, select.EPOLLIN)
    epoll.register(sock, mask := select.EPOLLIN | select.EPOLLONESHOT)
    for _ in range(2):
        peer.send(b"a")
        yield len(epoll.poll(0.05))
    threading.Timer(0.01, epoll.modify, (sock, mask)).start()
    yield len(epoll.poll())


@pytest.mark.parametrize(
    "steps",
    [
        receive_timeout,
        send_timeout,
        closed_window,
        full_backlog,
        shared_port,
        edges,
        edges_of_a_pipe,
        one_shot,
    ],
)
def test_as_on_linux(steps):
    def main():
        with contextlib.ExitStack() as stack:
            return list(steps(stack))

    assert replayed(alone=main) == [main()]


def test_either_listener_of_a_shared_port_may_get_a_connection():
    """socket(7): SO_REUSEPORT spreads connections over the listeners."""

    async def server():
        for name in (b"one", b"two"):
            await asyncio.start_server(lambda _, w, n=name: w.write(n), port=80, reuse_port=True)
        await asyncio.Event().wait()

    seen, result = explored(server=server, client=lambda: dialled().recv(9))
    assert seen == {b"one", b"two"} and result.evidence == "PROVED_WITHIN_MODEL"


SERVICE = """
    import errno, socket, struct, time

    @dataclass(frozen=True)
    class Saw:
        subject: str

    def note(call):
        try:
            call()
        except OSError as error:
            wl.context().decide(Saw(errno.errorcode[error.errno]))

    def client():
        with socket.create_connection(("server", 80)) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with socket.create_connection(("server", 80)):
            time.sleep(60)

    @wl.scenario(tick="ms")
    def service(world):
        world.command("server", "python service.py")
        world.process("client", client)

    if __name__ == "__main__":
        listener = socket.create_server(("", 80))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1_000)
        note(listener.accept()[0].getpeername)
        note(lambda: listener.accept()[0].recv(1))
"""


def test_a_command_is_paused_and_cut_off_as_a_process_is(write):
    pause = {"kind": "pause", "role": "server", "at": 1, "for": 50}
    replay = wl.replay(write("service.py", SERVICE), [pause, cut(100_000, at=100)])
    assert [each.body.subject for each in replay.trace.decisions()] == ["ENOTCONN", "ETIMEDOUT"]
