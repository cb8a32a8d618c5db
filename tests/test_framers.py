"""Streams that are read as their protocol, and faults that are addressed by it."""

import asyncio
import http.client
import http.server
import ssl
from random import Random

import httpx
import pytest
import trustme

import worldline as wl
from worldline.model.segments import FIRST
from worldline.net.conversation import Conversation
from worldline.net.postgres import without_values


def messages(*writes):
    """Each write is an end, 0 for the client, and its bytes."""
    conversation, found = Conversation(), []
    for end, data in writes:
        if (frame := conversation.read(end, data, 0)) is not None:
            conversation.wrote(end, frame, 0)
        found.append(frame and (f"{frame.schema} {frame.subject}" if frame.part == FIRST else "+"))
    return found


def test_http():
    assert messages(
        (0, b"POST /orders?id=7 HTTP/1.1\r\nHost: a\r\nContent-Length: 18\r\n\r\n"),
        (0, b"GET / HTTP/1.1\r\n\r\n"),
        (1, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (1, b"1\r\na\r\n0\r\n\r\n"),
        (0, b"HEAD /big HTTP/1.1\r\nHost: a\r\n\r\n"),
        (1, b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n"),
        (0, b"GET /feed HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\n"),
        (1, b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"),
        (1, b"\x81\x01a"),
    ) == [
        *("Request POST /orders", "+", "Response POST /orders", "+"),
        *("Request HEAD /big", "Response HEAD /big", "Request GET /feed", "Response GET /feed"),
        None,
    ]


def sized(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


POSTGRES = [
    (0, sized(b"", b"\x04\xd2\x16\x2f")),
    (1, b"N"),
    (0, sized(b"", b"\0\x03\0\0user\0postgres\0\0")),
    (1, sized(b"Z", b"I")),
    (0, sized(b"P", b"s1\0select $1\0\0\0") + sized(b"H", b"")),
    (1, sized(b"1", b"")),
    (0, sized(b"B", b"\0s1\0") + sized(b"E", b"\0") + sized(b"S", b"")),
    (1, sized(b"Z", b"I")),
    (0, sized(b"Q", b"COMMIT;\0")),
    (1, sized(b"Z", b"I")),
    (1, sized(b"A", b"news")),
]
REDIS = [
    (0, b"*3\r\n$3\r\nset\r\n$4\r\nlock\r\n$2\r\n\r\n\r\n"),
    (0, b"*4\r\n$4\r\nEVAL\r\n$1\r\nx\r\n$1\r\n1\r\n$3\r\nkey\r\n"),
    (1, b"+OK\r\n"),
    (1, b"*2\r\n:1\r\n"),
    (1, b"$-1\r\n"),
    (0, b"*2\r\n$6\r\nSELECT\r\n$1\r\n1\r\n"),
]


def test_postgres_and_redis():
    pairs = [
        f"{s} {q}" for q in ("PREPARE select ?", "select ?", "COMMIT") for s in ("Query", "Result")
    ]
    assert messages(*POSTGRES) == [None] * 4 + pairs + [None]
    assert messages(*REDIS) == [
        *("Command SET lock", "Command EVAL key", "Reply SET lock", "Reply EVAL key", "+"),
        "Command SELECT",
    ]


@pytest.mark.parametrize(
    ("statement", "subject"),
    [
        ("update t2 set a = 'it''s',\n b = -1.5e3 -- why\n;", "update t2 set a = ?, b = ?"),
        ("select \"a 1\", E'\\'', $x$ ' $x$, $12, true", 'select "a 1", ?, ?, ?, ?'),
        ('SAVEPOINT "s1403_x1"', "SAVEPOINT ?"),
    ],
)
def test_a_statement_loses_its_values(statement, subject):
    assert without_values(statement) == subject


def test_bytes_that_are_not_the_protocol_never_raise():
    opening = [(0, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"), (1, b"HTTP/1.1 200 OK\r\n\r\n")]
    for seed in range(3_000):
        random = Random(seed)
        writes = [(end, bytearray(data)) for end, data in random.choice([opening, POSTGRES, REDIS])]
        for _ in range(3):
            data = random.choice(writes)[1]
            data[random.randrange(len(data))] = random.choice(b"\0\xff-019*$>%\r\nQZ")
        assert len(messages(*[(end, bytes(data)) for end, data in writes])) == len(writes)


def shop(*faults):
    charges = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            wl.context().disk[self.rfile.read(4)] = True
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"paid")

    def client():
        (connection := http.client.HTTPConnection("api")).request("POST", "/pay", b"lamp")
        return (reply := connection.getresponse()).status, reply.read()

    @wl.invariant("noted")
    def noted(trace):
        charges.append((*trace.state("client").result, len(trace.disk("api"))))

    @wl.scenario
    def scenario(world):
        world.process("api", lambda: http.server.HTTPServer(("", 80), Handler).serve_forever(9))
        world.process("client", client)
        world.allow(*faults)
        world.check(noted)
        world.stop(at=50)

    return scenario, charges


def test_an_http_error_comes_before_the_server_or_after_it():
    scenario, seen = shop(wl.HttpError(502, 429))
    assert wl.explore(scenario).evidence == "PROVED_WITHIN_MODEL"
    errors = {(status, b"", charged) for status in (429, 502) for charged in (0, 1)}
    assert set(seen) == {(200, b"paid", 1), *errors}
    with pytest.raises(wl.InputError, match="400 to 599"):
        wl.HttpError(200)


@pytest.mark.parametrize(("on", "sites"), [(None, 6), (["Response"], 1), (["Data"], 4)])
def test_a_search_tries_one_site_for_each_message(on, sites):
    result = wl.explore(shop(wl.Delay(up_to=1, on=on))[0], strategy="exhaustive")
    assert len({schedule[0] for schedule, _ in result._searches[0].shown if schedule}) == sites
    assert result.evidence == "PROVED_WITHIN_MODEL" and not result.idle_faults


def test_a_write_can_still_be_addressed_as_data():
    scenario, _ = shop(wl.Delay(up_to=9))
    entry = {"kind": "delay", "from": "api", "to": "client", "by": 9}
    for address in (
        {"schema": "Response", "subject": "POST /pay"},
        {"schema": "Data", "subject": "client:80/1", "nth": 1},
        {"schema": "Data", "subject": "client:80/1", "nth": 2},
    ):
        replay = wl.replay(scenario, [entry | address])
        assert not replay.unapplied and not replay.outside_fault_space


def test_requests_are_named_under_tls(tmp_path):
    authority, serving = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api").configure_cert(serving)
    authority.configure_trust(trusting := ssl.create_default_context())

    async def api():
        async def answer(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            await reader.read()

        await (await asyncio.start_server(answer, port=443, ssl=serving)).serve_forever()

    async def client():
        async with httpx.AsyncClient(verify=trusting, timeout=0.05) as session:
            await session.get("https://api/stock")

    @wl.scenario
    def scenario(world):
        world.process("api", api)
        world.process("client", client)
        world.allow(wl.Delay(up_to=60, on=["Response"]))

    [failure] = wl.explore(scenario).failures
    assert [(e["schema"], e["subject"]) for e in failure.schedule] == [("Response", "GET /stock")]
