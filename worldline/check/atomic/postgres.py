"""Read all the tables of a PostgreSQL server, in one query."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from worldline.check.atomic.tables import Contents, Place, Table, row_of

# Only `query_to_xml` can run SQL that a query has written. A known table is not sent.
_EVERY_TABLE = """
with tables as materialized (
  select oid, query_to_xml(
    'select jsonb_agg(to_jsonb(t.*))::text as rows from only ' || oid::regclass || ' t',
    false, true, ''
  )::text as content
  from pg_class
  where relkind = 'r' and relpersistence <> 't'
    and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
), digests as (select *, md5(oid::regclass || content) as digest from tables)
select oid::regclass::text, digest, case when strpos(%s, digest) = 0 then json_build_array(
  content,
  (select min(attname::text) from pg_attribute
    left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = digests.oid
      and (attidentity <> '' or starts_with(pg_get_expr(adbin, adrelid), 'nextval('))),
  (select json_object_agg(attname, confrelid::regclass::text) from pg_constraint
    join pg_attribute on (attrelid, attnum) = (conrelid, conkey[1])
    where conrelid = digests.oid and contype = 'f' and cardinality(conkey) = 1)
)::text end
from digests
"""


def read_postgres(server: str, query: Callable[..., Any], known: Contents) -> Contents:
    """A table that is as it is in `known` is that same object."""
    by_digest = {table.digest: table for place, table in known.items() if place.store == server}
    found = {}
    for name, digest, details in query(_EVERY_TABLE, [" ".join(by_digest)]):
        table = by_digest[digest] if details is None else _table(digest, *json.loads(details))
        found[Place(server, name.replace('"', ""))] = table
    return found


def _table(digest: str, xml: str, serial: str | None, references: dict[str, str] | None) -> Table:
    rows = json.loads(ElementTree.fromstring(xml).findtext("rows") or "[]", parse_float=str)
    targets = {column: table.replace('"', "") for column, table in (references or {}).items()}
    return Table(Counter(map(row_of, rows)), serial, targets, digest=digest)
