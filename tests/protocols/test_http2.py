"""HTTP/2 conversations, made with h2. Section numbers are those of RFC 9113."""

import logging
import socket
import subprocess
import sys
from random import Random

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import StreamEnded
from helpers import search
from hyperframe.frame import HeadersFrame

import worldline as wl
from worldline.model.segments import FIRST
from worldline.protocols.conversation import Conversation

ADD, LIST = "POST /shop.Cart/Add", "POST /shop.Cart/List"
OK, TRAILERS = [(":status", "200")], [("grpc-status", "0")]


def asking(subject, *more):
    method, path = subject.split()
    return [(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path), *more]


class Call:
    """Two ends of a connection, and the writes between them. End 0 is the client."""

    def __init__(self, order=(0, 1)):
        self.ends = self.client, self.server = [
            H2Connection(H2Configuration(client_side=is_client)) for is_client in (True, False)
        ]
        self.writes = []
        for end in self.ends:
            end.initiate_connection()
        for end in (*order, *order):
            self.write(end)
        self.opened = len(self.writes)

    def write(self, end):
        if data := self.ends[end].data_to_send():
            self.writes.append((end, data))
            self.ends[1 - end].receive_data(data)

    def names(self):
        found = names(self.writes)
        assert found[: self.opened] == [None] * self.opened
        return found[self.opened :]


def frames(writes):
    conversation = Conversation()
    for end, data in writes:
        if (frame := conversation.read(end, data)) is not None:
            conversation.wrote(frame)
        yield frame


def names(writes):
    return [f and f"{'' if f.part == FIRST else '+'}{f.schema} {f.subject}" for f in frames(writes)]


def interleaved(order=(0, 1)):
    call = Call(order)
    client, server = call.ends
    for end, step in [
        (0, lambda: client.send_headers(1, asking(ADD + "?id=7"), priority_weight=9)),
        (0, lambda: client.send_headers(3, asking(LIST, ("x", "~" * 20_000)))),  # CONTINUATION
        (0, lambda: client.send_data(1, b"lamp", end_stream=True, pad_length=9)),
        (0, lambda: client.ping(bytes(8))),
        (1, lambda: server.increment_flow_control_window(9, 3)),
        (1, lambda: server.send_headers(3, [(":status", "100")])),
        (0, lambda: client.end_stream(3)),
        (1, lambda: server.send_headers(3, OK)),
        (1, lambda: server.send_headers(1, OK)),
        (1, lambda: server.send_data(3, b"lamp")),
        (1, lambda: server.send_headers(1, TRAILERS, end_stream=True)),
        (0, lambda: client.reset_stream(3)),
        (0, lambda: client.send_headers(5, asking(LIST))),  # Its path is in HPACK's table by now.
        (1, lambda: server.reset_stream(5)),
    ]:
        step()
        call.write(end)
    return call


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_streams_interleave_and_either_end_may_write_first(order):
    """Sections 3.4, 5 and 8.1."""
    assert interleaved(order).names() == [
        *(f"Request {ADD}", f"Request {LIST}", f"+Request {ADD}", None, None, None),
        *(f"+Request {LIST}", f"Response {LIST}", f"Response {ADD}"),
        *(f"+Response {LIST}", f"+Response {ADD}", f"+Request {LIST}", f"Request {LIST}", None),
    ]


@pytest.mark.parametrize("size", [1, 2, 7, 10, 4_000])
def test_a_frame_may_be_split_across_writes(size):
    (_, opening), *rest = interleaved().writes
    rest = [(0, opening[12:]), *rest]
    parts = [(end, data[n : n + size]) for end, data in rest for n in range(0, len(data), size)]
    assert [name for name in names([(0, opening[:12]), *parts]) if name and name[0] != "+"] == [
        *(f"Request {ADD}", f"Request {LIST}", f"Response {LIST}", f"Response {ADD}"),
        f"Request {LIST}",
    ]


def test_one_write_may_start_several_messages():
    call = Call()
    call.client.send_headers(1, asking(ADD))
    call.client.send_headers(3, asking(LIST))
    call.write(0)
    call.client.end_stream(3)
    call.write(0)
    both, later = [*frames(call.writes)][-2:]
    assert both.subjects == (ADD, LIST) and later.subjects == (LIST,) == (later.subject,)
    assert both.seams == (9 + int.from_bytes(call.writes[-2][1][:3]),)


def test_padded_headers_and_a_tunnel():
    """Sections 6.2 and 8.5."""
    call = Call()
    block = call.client.encoder.encode([(":method", "CONNECT"), (":authority", "db:5432")])
    frame = HeadersFrame(1, block, pad_length=7, flags=["PADDED", "PRIORITY", "END_HEADERS"])
    call.writes.append((0, frame.serialize()))
    assert call.names() == ["Request CONNECT db:5432"]


def test_a_pushed_response_is_named_by_its_promise():
    """Section 8.4."""
    call = Call()
    call.client.send_headers(1, asking("GET /"))
    call.write(0)
    call.server.push_stream(1, 2, asking("GET /style"))
    call.write(1)
    call.server.send_headers(2, OK)
    call.write(1)
    assert call.names() == ["Request GET /", None, "Response GET /style"]


def test_bytes_that_are_not_the_protocol_never_raise():
    whole = [(end, data[:300]) for end, data in interleaved((1, 0)).writes if len(data) < 300]
    for seed in range(1_000):
        random, writes = Random(seed), [(end, bytearray(data)) for end, data in whole]
        for _ in range(3):
            data = random.choice(writes)[1]
            data[random.randrange(len(data))] = random.choice([random.randrange(256), 1, 5, 9])
        assert len(names([(end, bytes(data)) for end, data in writes])) == len(writes)


def test_it_logs_no_header(caplog):
    writes = interleaved().writes
    with caplog.at_level(logging.DEBUG):
        assert any(names(writes)) and not caplog.records


def test_the_libraries_load_only_for_http2():
    code = """
import sys
from worldline.protocols.conversation import Conversation
for opening in (b"GET / HTTP/1.1\\r\\n\\r\\n", b"PRI * HTTP/2.0\\r\\n"):
    Conversation().read(0, opening)
    print("hpack" in sys.modules, "hyperframe" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False False\nTrue True\n"


def ended_streams(sock, connection):
    """Yield each stream that the peer ends, and send what the caller then has to say."""
    while True:
        sock.sendall(connection.data_to_send())
        if not (data := sock.recv(9_999)):
            return
        events = connection.receive_data(data)
        yield from (event.stream_id for event in events if isinstance(event, StreamEnded))


def cart(*faults):
    def server():
        sock = socket.create_server(("", 80)).accept()[0]
        (connection := H2Connection(H2Configuration(client_side=False))).initiate_connection()
        for stream in ended_streams(sock, connection):
            connection.send_headers(stream, OK, end_stream=True)

    def client():
        sock = socket.create_connection(("server", 80), timeout=0.05)
        (connection := H2Connection()).initiate_connection()
        answers = ended_streams(sock, connection)
        for stream, subject in ((1, LIST), (3, ADD)):
            connection.send_headers(stream, asking(subject), end_stream=True)
            assert next(answers) == stream

    @wl.scenario(tick="ms")
    def scenario(world):
        world.process("server", server, daemon=True)
        world.process("client", client, after="server:80")
        world.allow(*faults)

    return scenario


def test_a_fault_is_aimed_at_one_method():
    [failure] = search(cart(wl.Delay(up_to=100, on=["Response"], subject="*/Add"))).failures
    assert [(each["schema"], each["subject"]) for each in failure.schedule] == [("Response", ADD)]


def test_a_proxy_writes_no_http1_into_it():
    fault = {"kind": "httperror", "from": "client", "to": "server", "status": 502}
    assert wl.replay(cart(), [fault | {"schema": "Request", "subject": ADD}]).unapplied
    result = search(cart(wl.HttpError(502), wl.Delay(up_to=1, on=["Response"])))
    assert not result.failures and "HTTP/2" in " ".join(result.sites_left_out)
