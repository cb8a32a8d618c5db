"""A FastAPI service that frees an idempotency key when the bank does not answer. The transfer may
have been made all the same, and the seller's retry then makes another under a new reference."""

import contextlib
import time
import urllib.request
from dataclasses import dataclass

import flask
from werkzeug.serving import make_server

import worldline as wl


@dataclass(frozen=True)
class Transfer:
    subject: str


def bank() -> None:
    app = flask.Flask("bank")
    references: set[str] = set()

    @app.post("/transfers")
    def transfer() -> str:
        reference = flask.request.args["reference"]
        if reference not in references:
            references.add(reference)
            wl.context().decide(Transfer(flask.request.args["memo"]))
        return "made"

    make_server("0.0.0.0", 8000, app, threaded=True).serve_forever()


def call(method: str, path: str) -> bool:
    request = urllib.request.Request(f"http://api:8000{path}", method=method)
    with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=0.15):
        return True
    return False


def seller() -> None:
    for invoice in range(2):
        for _ in range(3):
            paid = call("PUT", f"/payouts/{wl.context().name}-{invoice}")
            time.sleep(0.02)
            if paid:
                break


def dashboard() -> None:
    for _ in range(3):
        call("GET", "/payouts")
        time.sleep(0.03)


@wl.invariant("payouts.made_once")
def made_once(trace: wl.Trace) -> None:
    keys = [event.subject for event in trace.decisions(Transfer)]
    assert len(keys) == len(set(keys)), f"the bank paid {keys}"


def build(world: wl.World, on_failure: str) -> None:
    env = {"DATABASE": "$WORLDLINE_FOLDER/payouts.db", "ON_FAILURE": on_failure}
    world.process("bank", bank, daemon=True)
    world.command("api", "uvicorn _payouts_api:app --host 0.0.0.0", env=env)
    world.process("bakery", seller, after="api:8000")
    world.process("florist", seller, at=12, after="api:8000")
    world.process("dashboard", dashboard, at=5, after="api:8000")
    world.allow(wl.Delay(up_to=70), wl.HttpError(502), wl.Reset(), budget=2)
    world.check(made_once)
    world.stop(at=450)


@wl.scenario(tick="ms")
def broken(world: wl.World) -> None:
    build(world, on_failure="forget")


@wl.scenario(tick="ms")
def fixed(world: wl.World) -> None:
    build(world, on_failure="keep")
