import os

import psycopg
import redis

queue = redis.Redis.from_url(os.environ["REDIS_URL"])

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    while True:
        if job := queue.brpop(["paid"], timeout=2):
            db.execute("insert into shipments values (%s) on conflict do nothing", [int(job[1])])
