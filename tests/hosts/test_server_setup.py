"""What `world.postgres(setup=...)` takes. The dumps come from the real `pg_dump`."""

import codecs
import contextlib
import gzip
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from conftest import need_servers

import worldline as wl
from worldline.hosts.servers import dumps
from worldline.hosts.servers.postgres import Postgres
from worldline.run.runner import Runner

SHOP = """
create role owner; create role "Read er"; create role auditor;
create database shop owner owner;
alter database shop set work_mem = '5MB';
\\connect shop
create schema sales authorization owner;
set role owner;
create table sales.orders (id serial primary key, note text);
create view sales.notes as select id, note from sales.orders group by id;
insert into sales.orders (note) values ('é'), (E'two\\r\\nlines');
grant select on sales.orders to "Read er", auditor;
create policy own on sales.orders to auditor using (true);
select lo_from_bytea(77, 'blob');
"""
READ = """
select string_agg(note, '|' order by id), (select last_value from sales.orders_id_seq), lo_get(77),
    has_table_privilege('Read er', 'sales.orders', 'select'),
    (select tableowner from pg_tables where tablename = 'orders')
from sales.notes
"""
SHOP_HOLDS = [("é|two\r\nlines", 2, b"blob", True, "owner")]


@pytest.fixture(autouse=True)
def installed():
    need_servers()


def tool(name):
    return Path(Postgres.program()).with_name(name)


def database(setup):
    runner = Runner(wl.scenario(lambda world: world.postgres("db", setup)))
    return runner, runner.replay_in_place(()).trace.state("db")


FORMS = ["", "-c", "-c --if-exists", "-C", "-C -c", "--inserts -v", "-Z1", "-Fc", "-Fd", "-Ft"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A folder with one database, in each form."""
    need_servers()
    folder = tmp_path_factory.mktemp("dumps")

    def dump(url):
        subprocess.run([tool("psql"), "-vON_ERROR_STOP=1", url], input=SHOP, text=True, check=True)
        for form in FORMS:
            words = [
                *form.split(),
                "-f",
                folder / f"dump{form}",
                url.removesuffix("postgres") + "shop",
            ]
            subprocess.run([tool("pg_dump"), *words], check=True)
        subprocess.run([tool("pg_dumpall"), "--clean", "-d", url, "-f", folder / "all"], check=True)

    database(dump)
    return folder


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_dump_gives_the_same_database(shop, form):
    path = shop / f"dump{form}"
    runner, db = database(path)
    assert db.query(READ) == SHOP_HOLDS
    assert runner.command_files() == {*map(str, path.iterdir() if path.is_dir() else [path])}
    assert db.query("show work_mem") == [("5MB" if "-C" in form else "4MB",)]


def test_a_dump_from_another_machine_loads(shop, tmp_path):
    text = (shop / "dump-C").read_bytes()
    for ours, theirs in {
        b"LOCALE = 'C.UTF-8'": b"LOCALE = 'xx_XX.UTF-8'",
        b"default_tablespace = ''": b"default_tablespace = fast",
        b"SET row_security": b"SET transaction_timeout = 0;\nSET row_security",
    }.items():
        assert ours in text
        text = text.replace(ours, theirs)
    (tmp_path / "windows.sql").write_bytes(codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"))
    (tmp_path / "all.sql").write_text("\\ir windows.sql\n")
    assert database(tmp_path / "all.sql")[1].query(READ) == SHOP_HOLDS


def test_line_ends_and_byte_order_marks_change_no_value():
    text = "select 'é\nb';\n"
    windows = text.replace("\n", "\r\n")
    for data in (
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        assert dumps.adapt(data)[0] == text.encode()
    assert dumps.adapt(b"--\nselect 'a\r\nb'")[0] == b"--\nselect 'a\r\nb'"


def test_an_error_names_its_file_and_line(shop, tmp_path):
    clean = (shop / "dump-c").read_text()
    lines = clean.count("\n")
    files = {
        "outer.sql": b"select 1;\n\\ir inner.sql\n",
        "inner.sql": b"select 1;\n\ncreate tabel t ();\n",
        "drop.sql": b"drop table t;\n",
        "late.sql": clean.encode() + b"drop table t;\n",
        "lost.sql": b"\\i nowhere.sql\n",
        "cut.dump": (shop / "dump-Fc").read_bytes()[:900],
        "cut.gz": (shop / "dump-Z1").read_bytes()[:200],
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    errors = {
        "outer.sql": 'at inner.sql:3: syntax error at or near "tabel"$',
        "drop.sql": 'at drop.sql:1: table "t" does not exist',
        "late.sql": f'at late.sql:{lines + 1}: table "t" does not exist',
        "lost.sql": "at lost.sql:1: nowhere.sql: No such file",
        "cut.dump": "cut.dump cannot be restored: .*end of file",
        "cut.gz": "cannot read .*cut.gz: ",
        "absent.sql": "cannot read the setup file .*absent.sql: No such file",
    }
    for name, error in errors.items():
        with pytest.raises(wl.InputError, match=error):
            database(tmp_path / name)


def test_a_world_starts_from_pg_dumpall(shop):
    _, db = database(shop / "all")
    assert db.query("select note from sales.notes order by id") == [("é",), ("two\r\nlines",)]


def test_a_large_script_reads_other_files_and_each_of_them_counts(tmp_path):
    files = {
        "db/all.sql": "\\ir parts/tables.sql\n\\i db/rows.sql\n\\copy t from 'db/rows.csv' csv\n",
        "db/parts/tables.sql": "create table t (x text);\nalter table t owner to app;\n",
        "db/rows.sql": f"copy t from stdin;\n{'x' * (17 << 20)}\n\\.\n",
        "db/rows.csv": '\ufeff"a\r\nb"\r\n',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    runner, db = database(tmp_path / "db/all.sql")
    assert db.query("select length(x) from t order by 1") == [(3,), (17 << 20,)]
    assert runner.command_files() == {str(tmp_path / name) for name in files}


def test_a_transaction_that_is_left_open_is_an_error():
    def forgets(url):
        with contextlib.closing(psycopg.connect(url)) as db:
            db.execute("create table t ()")

    for setup in (forgets, "begin; create table t ();\n\\connect\nselect 1"):
        with pytest.raises(wl.InputError, match="db: its setup left a transaction open"):
            database(setup)


def test_a_function_may_end_its_sessions_in_any_other_way_and_leaves_the_same_rows():
    def migrate(url):
        def session(**options):
            return contextlib.closing(psycopg.connect(url, **options))

        with session(autocommit=True) as db:
            db.execute("create table t (x text unique)")
            db.execute("insert into t values (%s || gen_random_uuid())", ["prepared "])
        with session() as db:
            db.execute("insert into t values ('undone')")
            db.rollback()
            db.execute("select from t")
        with session(autocommit=True) as db, contextlib.suppress(psycopg.IntegrityError):
            words = [sys.executable, "-S", "-c", "import os; print(os.urandom(8).hex())", url]
            db.execute("insert into t values (%s)", [subprocess.check_output(words, text=True)])
            db.execute("insert into t values (%s), (%s)", ["twice", "twice"])

    first, second = (database(migrate)[1].query("select x from t") for _ in range(2))
    assert first == second and len(first) == 2


def test_a_function_and_its_subprocesses_see_the_date_stand_still():
    def migrate(url):
        time.sleep(90)
        code = "import time; print(time.time())"
        times = [time.time(), float(subprocess.check_output([sys.executable, "-S", "-c", code]))]
        with ThreadPoolExecutor() as pool, psycopg.connect(url) as db:
            times.append(pool.submit(time.time).result())
            db.execute("create table t as select extract(epoch from now())::float8 as seconds")
            db.cursor().executemany("insert into t values (%s)", [[each] for each in times])

    assert database(migrate)[1].query("select * from t") == [(1_699_999_999.999,)] * 4


@pytest.mark.parametrize(
    ("setup", "error"),
    [
        ("select pg_sleep(1)", "its setup waits for ever"),
        (lambda url: 1 / 0, r"its setup raised ZeroDivisionError.* at test_server_setup.py:\d+"),
    ],
)
def test_a_setup_that_does_not_end_well_says_why(setup, error):
    with pytest.raises(wl.InputError, match=error):
        database(setup)
