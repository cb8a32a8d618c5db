"""The tables of large and untidy SQL."""

import logging
from random import Random

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from worldline.protocols import sql
from worldline.protocols.sql import read_statement

DJANGO_SELECT = """SELECT DISTINCT ON ("shop_order"."id") "shop_order"."id", COUNT(T3."id")
FILTER (WHERE T3."paid") AS "n", EXTRACT(YEAR FROM "shop_order"."at" AT TIME ZONE 'UTC')
FROM "shop_order" LEFT OUTER JOIN "shop_line" T3 ON ("shop_order"."id" = T3."order_id")
WHERE (UPPER("shop_order"."name"::text) LIKE UPPER('%from x%') AND "shop_order"."data" ? 'k'
AND ("shop_order"."data" #> ARRAY['a','b']) = '"x"'::jsonb AND "shop_order"."data" ?| ARRAY['a']
AND "shop_order"."at" > '2020-01-01T00:00:00+00:00'::timestamptz - INTERVAL '1 day'
AND EXISTS(SELECT 1 AS "a" FROM "auth_user" U0 WHERE U0."staff" IS TRUE LIMIT 1)) LIMIT 21"""

PARSED = [
    ("select 1", "", ""),
    ("COMMIT", "", ""),
    ("", "", ""),
    ("update only app.Stock s set n = n -1 from orders o where o.id = $1", "orders", "stock"),
    ("delete from jobs using runs where jobs.id = runs.id", "jobs runs", "jobs"),
    ('select * from a, "My Schema"."B b" b join c using (id)', "a b_b c", ""),
    ("select (select max(x) from a), y::numeric(10, 2) from b", "a b", ""),
    ("select /* from no */ 'from no', $q$ join no $q$, E'\\' from no' -- into no\nfrom a", "a", ""),
    ("select substring(x from y), a is distinct from b from t, unnest($1::int[]) u", "t", ""),
    ("select * from generate_series(1, 9) g, lateral f(g)", "", ""),
    ("insert into a (x) values (1) on conflict (x) do update set x = excluded.x", "", "a"),
    ("insert into a select * from b on conflict do nothing returning *", "b", "a"),
    ("with m as (delete from a returning *) insert into b select * from m", "a", "a b"),
    ("with a as (select * from a), b as (select * from a) select * from b", "a", ""),
    ("with a as (select 1) select * from a, public.a, (select * from a) x", "a", ""),
    ("with recursive r as (select * from e union select * from r) select * from r", "e", ""),
    ("with n as (select * from b) update a set x = 1 from n", "b", "a"),
    ("select * from jobs j for no key update of j skip locked", "jobs", "jobs"),
    ("select * from jobs for share", "jobs", ""),
    ("merge into a using b on a.x = b.x when matched then update set y = 1", "b", "a"),
    ("create table if not exists a (x int references b (x))", "b", "a"),
    ("alter table a add column y varchar(9) not null default ''", "", "a"),
    ("drop table if exists a", "", "a"),
    ("truncate table a, b restart identity", "", "a b"),
    ("select * into a from b", "b", "a"),
    ("copy a (x) from stdin", "", "a"),
    ("copy a to stdout", "a", ""),
    ("begin; update a set x = 1; insert into b values (true);; commit;", "", "a b"),
    (DJANGO_SELECT, "shop_order shop_line auth_user", ""),
    (
        'INSERT INTO "t" ("a") SELECT * FROM UNNEST((\'{1,2}\')::integer[]) RETURNING "t"."id"',
        "",
        "t",
    ),
]


def names(text):
    return tuple(name.replace("b_b", "b b") for name in text.split())


@pytest.fixture
def no_guessing(monkeypatch):
    monkeypatch.setattr(sql, "_guess_tables", pytest.fail)


@pytest.mark.parametrize(("text", "reads", "writes"), PARSED)
def test_the_parser_finds_the_tables(text, reads, writes, no_guessing):
    assert read_statement(text)[1:] == (names(reads), names(writes))


def test_what_sqlalchemy_emits(no_guessing):
    stock, orders = (sa.table(name, sa.column("n"), schema="shop") for name in ("stock", "order"))
    few = sa.select(orders).where(orders.c.n.between(1, 5)).limit(3).offset(1).cte()
    upsert = postgresql.insert(stock).from_select(["n"], sa.select(few))
    upsert = upsert.on_conflict_do_update(index_elements=["n"], set_={"n": upsert.excluded.n + 1})
    text = str(upsert.returning(stock.c.n).compile(dialect=postgresql.asyncpg.dialect()))
    assert read_statement(text)[1:] == (("order",), ("stock",))


@pytest.mark.parametrize(
    ("text", "reads", "writes"),
    [
        ("LOCK TABLE a IN ACCESS EXCLUSIVE MODE", "", "a"),
        ('DECLARE "_django_curs_1" NO SCROLL CURSOR FOR SELECT * FROM "a"', "a", ""),
        ("explain analyze update a set x = 1", "", "a"),
        ("do $$ begin update a set x = 1; end $$", "", ""),
        ("select from a where (((", "a", ""),
        ("select 'unclosed from a", "a", ""),
        pytest.param(f"select {'(' * 900}1{')' * 900} from a", "a", "", id="deep"),
        pytest.param("insert into a values " + "(1, 'x'), " * 50_000 + "(2)", "", "a", id="bulk"),
    ],
)
def test_sql_that_is_not_parsed_is_guessed_at_in_silence(text, reads, writes, caplog):
    with caplog.at_level(logging.DEBUG):
        assert read_statement(text)[1:] == (names(reads), names(writes))
    assert not caplog.records and not logging.getLogger("sqlglot").disabled


def test_a_statement_is_parsed_once_whatever_its_values():
    sql._parse_tables.cache_clear()
    for n in range(50):
        read_statement(f"update a set x = {n}, y = 'name {n}' /* request {n} */ where z = $1")
    assert sql._parse_tables.cache_info().misses == 1


def test_damaged_sql_never_raises():
    words = " ".join(text for text, _, _ in PARSED).split()
    for seed in range(1_500):
        random = Random(seed)
        text = random.choice(PARSED)[0].split()
        for _ in range(2):
            at = random.randrange(len(text) + 1)
            text[at : at + random.randrange(3)] = random.choices(words, k=random.randrange(2))
        assert read_statement(" ".join(text)).subject == sql.without_values(" ".join(text))
