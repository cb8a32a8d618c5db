"""Roles and a program that, between them, take every input and yield most effects."""

import os
import shutil
import socket
import time
from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Order:
    subject: str
    size: int = 1


@dataclass(frozen=True)
class Seen:
    subject: str
    what: tuple


@dataclass
class Buyer:
    tries: int = 0

    def on_start(self, ctx):
        self.on_timer(ctx, "retry")

    def on_timer(self, ctx, name):
        self.tries += 1
        ctx.send("seller", Order("tea", ctx.choose("size", [1, 2])))
        if self.tries < 3:
            ctx.set_timer(name, after=4 + ctx.random.randrange(2))

    def on_message(self, ctx, body):
        ctx.cancel_timer("retry")
        ctx.decide(Seen("answer", (ctx.now, ctx.sender, body.size)), because=[body])


@dataclass
class Seller:
    sizes: list = field(default_factory=list)

    def on_restart(self, ctx):
        ctx.decide(Seen("restart", tuple(ctx.disk.items())))
        ctx.disk.pop("sold", None)

    def on_message(self, ctx, body):
        assert body.size < 9, "too large"
        self.sizes.append(body.size)
        ctx.disk["sold"] = sum(self.sizes)
        arrivals = tuple((r.source, r.event_time, r.received_time) for r in ctx.receipts)
        ctx.decide(Seen("order", (arrivals, ctx.latest(Order, "stock"))))
        if ctx.sender:
            ctx.send(ctx.sender, Order("tea", len(self.sizes)))


def serve():
    """Add each request to a file, and answer with all of the file."""
    ctx = wl.context()
    (wl.folder() / "old").mkdir()
    (wl.folder() / "old/log").write_text("old")
    shutil.rmtree(wl.folder() / "old")
    with socket.create_server(("", 7000)) as listener:
        while True:
            with listener.accept()[0] as connection, open(wl.folder() / "log", "ab+") as log:
                log.write(connection.recv(100))
                log.flush()
                time.sleep(ctx.choose("wait", [0.001, 0.003]))
                os.fsync(log.fileno())
                log.seek(0)
                connection.sendall(log.read())
            ctx.decide(Seen("served", (ctx.now, len(ctx.receipts), ctx.latest(Order))))


def ask():
    for request in (b"a", b"b", b"c"):
        try:
            with socket.create_connection(("store", 7000), timeout=0.02) as connection:
                connection.sendall(request)
                answer = connection.recv(100)
        except OSError as error:
            answer = type(error).__name__
        wl.context().decide(Seen("answer", (answer,)))
        time.sleep(0.005)
