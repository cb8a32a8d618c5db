"""The API that `payouts.py` runs. It keeps each payout in SQLite, and asks the bank to make it."""

import contextlib
import os
import sqlite3
import uuid
from typing import Any

import aiohttp
from fastapi import FastAPI, HTTPException

BANK = "http://bank:8000/transfers"
TIMEOUT = aiohttp.ClientTimeout(total=0.05)
KEEPS_FAILED_PAYOUTS = os.environ["ON_FAILURE"] == "keep"

app = FastAPI()


def execute(statement: str, *values: str) -> list[Any]:
    db = sqlite3.connect(os.environ["DATABASE"], isolation_level=None)
    try:
        db.execute("create table if not exists payouts (key primary key, reference, state)")
        return db.execute(statement, values).fetchall()
    finally:
        db.close()


async def transfer(key: str, reference: str) -> bool:
    """The bank makes one transfer for each reference, so a second try is safe."""
    order = {"reference": reference, "memo": key}
    for _ in range(2):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", BANK, params=order, timeout=TIMEOUT) as response:
                response.raise_for_status()
            return True
    return False


@app.put("/payouts/{key}")
async def pay(key: str) -> str:
    execute("insert or ignore into payouts values (?, ?, 'pending')", key, uuid.uuid4().hex)
    [(reference, state)] = execute("select reference, state from payouts where key = ?", key)
    if state == "paid" or await transfer(key, reference):
        execute("update payouts set state = 'paid' where key = ?", key)
        return str(reference)
    if not KEEPS_FAILED_PAYOUTS:
        execute("delete from payouts where key = ? and state = 'pending'", key)
    raise HTTPException(503, "The bank did not answer.")


@app.get("/payouts")
async def states() -> dict[str, str]:
    return dict(execute("select key, state from payouts"))
