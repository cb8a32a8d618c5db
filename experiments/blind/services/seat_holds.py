"""A Flask box office, where a hold on a seat expires. Checkout asks whether the seat is taken, and
not by whom, so a slow buyer checks out on the next buyer's hold and both get a ticket."""

import contextlib
import sqlite3
import time
from dataclasses import dataclass

import flask
import requests
from werkzeug.serving import make_server

import worldline as wl

URL = "http://office:8000"
HOLD_SECONDS = 0.12
HOLD = """
update seats set holder = :buyer, expires = :now + :term
where name = :seat and not sold and (expires < :now or holder = :buyer)
"""
SELL_IF_HELD = "update seats set sold = true where name = :seat and (sold or expires >= :now)"
SELL_TO_HOLDER = SELL_IF_HELD + " and holder = :buyer"


@dataclass(frozen=True)
class Ticket:
    subject: str


def office(sell: str) -> None:
    app = flask.Flask("office")
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    db.execute("create table seats (name, holder, expires default 0, sold default false)")
    db.execute("insert into seats (name) values ('a1'), ('a2'), ('a3')")

    def update(statement: str, seat: str) -> flask.Response:
        buyer = flask.request.args["buyer"]
        values = {"seat": seat, "buyer": buyer, "now": time.time(), "term": HOLD_SECONDS}
        return flask.Response(status=204 if db.execute(statement, values).rowcount else 409)

    @app.get("/seats")
    def unsold() -> list[str]:
        return [name for (name,) in db.execute("select name from seats where not sold")]

    @app.post("/seats/<seat>/hold")
    def hold(seat: str) -> flask.Response:
        return update(HOLD, seat)

    @app.post("/seats/<seat>/checkout")
    def checkout(seat: str) -> flask.Response:
        return update(sell, seat)

    make_server("0.0.0.0", 8000, app, threaded=True).serve_forever()


def post(path: str) -> bool:
    """Whether the office agreed. A request that fails on its way is sent once more."""
    for _ in range(2):
        with contextlib.suppress(requests.RequestException):
            response = requests.post(URL + path, params={"buyer": wl.context().name}, timeout=0.2)
            if response.status_code < 500:
                return response.ok
        time.sleep(0.03)
    return False


def buyer(wishes: tuple[str, ...]) -> None:
    for seat in wishes:
        if post(f"/seats/{seat}/hold"):
            time.sleep(0.04)  # The buyer pays.
            if post(f"/seats/{seat}/checkout"):
                return wl.context().decide(Ticket(seat))


def seat_map() -> None:
    for _ in range(3):
        with contextlib.suppress(requests.RequestException):
            requests.get(f"{URL}/seats", timeout=0.2)
        time.sleep(0.08)


@wl.invariant("seats.sold_once")
def sold_once(trace: wl.Trace) -> None:
    seats = [event.subject for event in trace.decisions(Ticket)]
    assert len(seats) == len(set(seats)), f"tickets were issued for {seats}"


def build(world: wl.World, sell: str) -> None:
    world.process("office", office, sell, daemon=True)
    world.process("map", seat_map, at=10)
    world.process("early", buyer, ("a1", "a2"), at=5)
    world.process("middle", buyer, ("a1", "a2"), at=30)
    world.process("late", buyer, ("a2", "a1", "a3"), at=150)
    world.allow(wl.Delay(up_to=60), wl.HttpError(502), wl.Reset(), budget=3)
    world.check(sold_once)
    world.stop(at=600)


@wl.scenario(tick="ms")
def broken(world: wl.World) -> None:
    build(world, SELL_IF_HELD)


@wl.scenario(tick="ms")
def fixed(world: wl.World) -> None:
    build(world, SELL_TO_HOLDER)
