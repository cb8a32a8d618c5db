"""TCP, crashes and cancellation. Each test names the source of the behaviour that it pins."""

import asyncio
import contextlib
import errno
import socket
import sys
import time

import pytest

import worldline as wl
from experiments import real_machine
from worldline.kernel.tcp.connection import Connection


def outcomes(*faults, budget=1, stop=2_000_000, **mains):
    """Each result that the last process gives, in any world."""
    seen = set()

    @wl.invariant("noted")
    def noted(trace):
        seen.add(trace.state([*mains][-1]).result)

    @wl.scenario
    def scenario(world):
        for name, main in mains.items():
            world.process(name, main, daemon=True)
        world.allow(*faults, budget=budget)
        world.check(noted)
        world.stop(at=stop)

    result = wl.explore(scenario, strategy="exhaustive")
    assert result.evidence == "PROVED_WITHIN_MODEL", result
    return seen


def serving(answer):
    def server():
        listener = socket.create_server(("", 80))
        while True:
            with contextlib.suppress(OSError):
                answer(peer := listener.accept()[0])
                time.sleep(0.05)
                peer.close()

    return server


def asking(ask):
    def client():
        try:
            return ask(socket.create_connection(("server", 80)))
        except OSError as error:
            return errno.errorcode.get(error.errno, "timeout")

    return client


def two_writes(peer):
    peer.send(b"a")
    time.sleep(0.003)
    peer.send(b"b")


@pytest.mark.parametrize(
    "fault",
    [wl.Delay(up_to=3), wl.Hold(up_to=5, until=4), wl.Pause(up_to=5, until=4, roles=["client"])],
)
def test_writes_that_a_fault_brings_together_may_be_read_together(fault):
    """RFC 9293, section 3.7: a stream keeps no record of its writes."""
    found = outcomes(fault, server=serving(two_writes), client=asking(lambda s: s.recv(9)))
    assert found == {b"a", b"ab"}


def test_split_also_joins():
    server = serving(lambda peer: [peer.send(b"ab"), peer.send(b"c")])
    found = outcomes(wl.Split(), server=server, client=asking(lambda s: s.recv(9)))
    assert found == {b"a", b"ab", b"abc"}


@pytest.mark.parametrize(("reads", "expected"), [(True, 9_000_000), (False, "timeout")])
def test_send_waits_for_room(reads, expected):
    """send(2): when the message does not fit into the send buffer, it blocks."""

    def answer(peer):
        total = 0
        while reads and (data := peer.recv(100_000)):
            total += len(data)
        peer.send(b"%d" % total) if reads else time.sleep(60)

    def upload(sock):
        sock.settimeout(5)
        sock.sendall(bytes(9_000_000))
        sock.shutdown(socket.SHUT_WR)
        return int(sock.recv(99))

    assert outcomes(server=serving(answer), client=asking(upload)) == {expected}


async def bind_blocking(host):
    socket.socket().bind((host, 81))


def bind_datagrams(host):
    loop = asyncio.get_running_loop()
    return loop.create_datagram_endpoint(asyncio.DatagramProtocol, local_addr=(host, 81))


BINDS = {
    "socket": bind_blocking,
    "server": lambda host: asyncio.start_server(print, host, 81),
    "server on several": lambda host: asyncio.start_server(print, ["localhost", host], 81),
    "datagrams": bind_datagrams,
    "source": lambda host: asyncio.open_connection("server", 80, local_addr=(host, 0)),
}


@pytest.mark.parametrize("how", BINDS)
@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("client", "bound"),
        ("0.0.0.0", "bound"),
        ("server", "EADDRNOTAVAIL"),
        ("127.198.0.1", "EADDRNOTAVAIL"),
    ],
)
def test_a_process_binds_only_its_own_address(how, host, expected):
    """bind(2): EADDRNOTAVAIL if the requested address was not local."""

    async def client():
        try:
            await BINDS[how](host)
        except OSError as error:
            return errno.errorcode[error.errno]
        return "bound"

    assert outcomes(server=serving(bool), client=client) == {expected}


def crash(how=None, restart_after=None):
    return wl.Crash(restart_after, how=how, roles=["server"], between=(4, 4), mid_handler=False)


def waits(sock):
    sock.settimeout(1)
    return sock.recv(9)


def late_reply(peer):
    time.sleep(0.01)
    peer.send(b"reply")


@pytest.mark.parametrize(
    ("how", "expected"),
    [(None, {b"", "ECONNRESET", "timeout"}), ("kill", {b""}), ("power", {"timeout"})],
)
def test_what_a_peer_sees_of_a_crash(how, expected):
    """_exit(2) closes every descriptor. RFC 9293, section 3.5.1: a dead host says nothing."""
    found = outcomes(crash(how), server=serving(late_reply), client=asking(waits))
    assert found == {b"reply", *expected}


def test_a_kill_with_bytes_unread_is_a_reset():
    """RFC 2525, section 2.17."""
    client = asking(lambda sock: sock.send(b"?") and waits(sock))
    found = outcomes(crash("kill"), server=serving(late_reply), client=client)
    assert found == {b"reply", "ECONNRESET"}


@pytest.mark.parametrize(("restart_after", "expected"), [(500, "ECONNRESET"), (None, "ETIMEDOUT")])
@pytest.mark.parametrize("notices_by", ["writing", "keep-alive"])
def test_a_silent_peer_is_noticed_in_the_end(restart_after, expected, notices_by):
    """tcp(7): tcp_retries2 and tcp_keepalive_time. A host that is back answers with a reset."""

    def ask(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, notices_by == "keep-alive")
        time.sleep(0.005)
        notices_by == "writing" and sock.send(b"?")
        return sock.recv(9)

    fault = crash("power", restart_after)
    assert outcomes(fault, server=serving(late_reply), client=asking(ask)) == {b"reply", expected}


def test_a_crash_is_one_entry_of_a_schedule_and_one_fault():
    def client():
        assert asking(waits)() != b""

    @wl.scenario
    def scenario(world):
        world.process("server", serving(late_reply))
        world.process("client", client)
        world.allow(crash())

    [failure] = wl.explore(scenario).failures
    released = {"kind": "crash", "role": "server", "at": 4, "for": None}
    assert failure.schedule == [released | {"how": "kill", "peers": "end"}]
    assert wl.replay(scenario, [released | {"how": "kill"}]).digest == failure.digest
    assert wl.replay(scenario, [released]).verdict == "PASS"
    with pytest.raises(wl.InputError, match='"kill" or "power"'):
        wl.replay(scenario, [released | {"how": "fire"}])


def test_each_moment_of_a_cancellation():
    """asyncio.Task.cancel: it is thrown in on the next pass, whatever the task waits for."""

    async def main():
        steps, future = [], asyncio.get_running_loop().create_future()

        async def work():
            try:
                steps.append("started")
                await future
                steps.append("woke")
            except asyncio.CancelledError:
                steps.append("lost the result" if not future.cancelled() else "gave up")
                await asyncio.sleep(0.001)
                steps.append("cleaned up")

        task = asyncio.create_task(work())
        await asyncio.sleep(0.001)
        future.done() or future.set_result(None)
        await asyncio.wait([task])
        return ", ".join(steps)

    assert outcomes(wl.Cancel(), budget=2, p=main) == {
        "",
        "started, woke",
        "started, gave up",
        "started, gave up, cleaned up",
        "started, lost the result",
        "started, lost the result, cleaned up",
    }


def test_a_late_reply_can_land_on_the_turn_of_its_timeout():
    """asyncio's `_run_once` queues what the selector reported, and then the timers now due."""

    async def client():
        reader, _writer = await asyncio.open_connection("server", 80)
        try:
            async with asyncio.timeout(0.003):
                await reader.read(1)
        except TimeoutError:
            assert not reader._buffer, "it timed out with the reply in hand"

    @wl.scenario
    def scenario(world):
        world.process("server", serving(lambda peer: peer.send(b"!")))
        world.process("client", client)

    reply = {"from": "server", "to": "client", "schema": "Data", "subject": "client:80/1"}
    delay, wake = {"kind": "delay", "by": 3, **reply}, {"kind": "wake", "by": 1, **reply}
    assert wl.replay(scenario, [delay]).verdict == "PASS"
    [failure] = wl.replay(scenario, [delay, wake]).failures
    assert wl.replay(scenario, failure.schedule).digest == failure.digest


linux = pytest.mark.skipif(sys.platform != "linux", reason="the machine that is modelled is Linux")


@linux
@pytest.mark.parametrize("kind", ["sockets", "tasks", "files"])
def test_real_outcomes_are_among_those_explored(kind):
    """Racing streams are left to the experiment, as their real outcomes depend on the load."""
    first = list(real_machine.KINDS).index(kind)
    for seed in range(first, 60, len(real_machine.KINDS)):
        _, faults, script, real = real_machine.check(seed)
        assert faults is not None, (script, real)


@pytest.mark.parametrize("read", ["ConnectionResetError", b""])
def test_data_may_arrive_on_either_side_of_a_close(read):
    script = [("write", "pass", "line"), ("pass", "abort")]
    assert (
        real_machine.faults_needed(real_machine.KINDS["streams"], script, [[], [read]]) is not None
    )


@linux
def test_the_comparison_catches_a_machine_that_never_resets(monkeypatch):
    script, kind = [(0, "send"), (1, "close"), (0, "recv")], real_machine.KINDS["sockets"]
    real = kind.real(script, None)
    assert real_machine.faults_needed(kind, script, real) == 0
    monkeypatch.setattr(Connection, "abort", lambda end: end.write_eof())
    assert real_machine.faults_needed(kind, script, real) is None
