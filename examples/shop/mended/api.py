import os

import psycopg
import redis
from fastapi import FastAPI, HTTPException

app = FastAPI()
queue = redis.Redis.from_url(os.environ["REDIS_URL"])


@app.post("/orders")
def place_order(reference: str, item: str) -> dict[str, int]:
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        # Requests with one reference take turns, and a later one finds the first one's order.
        db.execute("select pg_advisory_xact_lock(hashtext(%s))", [reference])
        for (order_id,) in db.execute("select id from orders where reference = %s", [reference]):
            return {"id": order_id}
        # The check and the update are one statement.
        taking = "update stock set units = units - 1 where item = %s and units > 0"
        if not db.execute(taking, [item]).rowcount:
            raise HTTPException(409, "sold out")
        db.execute("insert into charges values (%s)", [reference])
        [(order_id,)] = db.execute(
            "insert into orders (reference, item) values (%s, %s) returning id", [reference, item]
        )
    queue.lpush("paid", order_id)
    return {"id": order_id}
