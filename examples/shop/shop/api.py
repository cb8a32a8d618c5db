import os

import psycopg
import redis
from fastapi import FastAPI, HTTPException

app = FastAPI()
queue = redis.Redis.from_url(os.environ["REDIS_URL"])


@app.post("/orders")
def place_order(reference: str, item: str) -> dict[str, int]:
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        [(units,)] = db.execute("select units from stock where item = %s", [item])
        if units < 1:
            raise HTTPException(409, "sold out")
        # Oversold: another request may have taken the last unit since it was counted.
        db.execute("update stock set units = units - 1 where item = %s", [item])
        # Charged twice: a retry of this request is taken for a new one.
        db.execute("insert into charges values (%s)", [reference])
        [(order_id,)] = db.execute(
            "insert into orders (reference, item) values (%s, %s) returning id", [reference, item]
        )
    # Lost job: the order is committed, and the queue may never hear of it.
    queue.lpush("paid", order_id)
    return {"id": order_id}
