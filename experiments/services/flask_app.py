"""`/buy` has a lost update: it reads and writes in separate statements."""

import os
import sqlite3

from flask import Flask

app = Flask(__name__)


PATH = os.path.join(os.environ["WORLDLINE_FOLDER"], "shop.db")
database = sqlite3.connect(PATH, isolation_level=None, check_same_thread=False)
database.execute("create table if not exists stock as select 3 as units")


@app.get("/stock")
def stock() -> dict[str, int]:
    return {"left": database.execute("select units from stock").fetchone()[0]}


@app.post("/buy")
def buy() -> str:
    [(left,)] = database.execute("select units from stock").fetchall()
    database.execute("update stock set units = ?", [left - 1])
    return ""
