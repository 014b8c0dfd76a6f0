"""The little that the index asks of a database. Its SQL is written so that SQLite and PostgreSQL both take it.

Parameters are named, as in `:since`. All that differs between the two is in this file.
"""

import functools
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from runvigil._index.errors import ReportError
from runvigil._index.schema import LAST_KEY

if TYPE_CHECKING:
    from runvigil._index.postgres import Postgres

Database: TypeAlias = "sqlite3.Connection | Postgres"
Row = Any  # its columns are read by name
Parameters = Mapping[str, object]

_MAX_LISTED = 500


def connect_to_store(url: str) -> "Postgres":
    """Raises ReportError if the server cannot be reached, or psycopg is not installed."""
    try:
        from runvigil._index.postgres import Postgres
    except ImportError:
        raise ReportError("a store needs psycopg; install runvigil with its extra, as runvigil[postgres]") from None
    return Postgres(url)


@contextmanager
def write_transaction(db: Database) -> Iterator[None]:
    if isinstance(db, sqlite3.Connection):
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield
    else:
        with db.transaction():
            yield


def begin_view(db: Database) -> None:
    """From now on, every query sees the tables as they are at this moment."""
    if isinstance(db, sqlite3.Connection):
        db.execute("BEGIN")
    else:
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    db.execute("SELECT 1 FROM files").fetchone()  # a transaction's view is fixed by its first read


def store_time(db: Database) -> int:
    """Nanoseconds since the epoch, by the one clock that all users of the database share."""
    if isinstance(db, sqlite3.Connection):
        return time.time_ns()
    query = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT) AS microseconds"
    return int(db.execute(query).fetchone()["microseconds"]) * 1000


def indexed_by(db: Database, index: str) -> str:
    """SQLite keeps no statistics here, so some queries have to name their index."""
    if isinstance(db, sqlite3.Connection):
        return f"INDEXED BY {index}"
    return ""


def json_array(db: Database, expression: str, condition: str) -> str:
    """An aggregate: the text of a JSON array, with a value for each row that meets `condition`. It may be NULL."""
    if isinstance(db, sqlite3.Connection):
        return f"json_group_array({expression}) FILTER (WHERE {condition})"
    return f"CAST(json_agg({expression}) FILTER (WHERE {condition}) AS TEXT)"


def locking(db: Database, skip_locked: bool = False) -> str:
    """The end of a SELECT whose rows are about to be changed. A writer of SQLite has the whole file to itself."""
    if isinstance(db, sqlite3.Connection):
        return ""
    return "FOR UPDATE SKIP LOCKED" if skip_locked else "FOR UPDATE"


def hold_lock(db: Database, name: str, shared: bool = False) -> None:
    """Until the write transaction ends."""
    if not isinstance(db, sqlite3.Connection):
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        db.execute(f"SELECT {function}(hashtext(:name))", {"name": f"runvigil {name}"})


def new_span_keys(db: Database, count: int) -> Sequence[int]:
    if isinstance(db, sqlite3.Connection):
        last_key = read_note(db, LAST_KEY)
        raise_note(db, LAST_KEY, last_key + count)
        return range(last_key + 1, last_key + count + 1)
    query = "SELECT array_agg(nextval('span_keys')) AS keys FROM generate_series(1, CAST(:count AS BIGINT))"
    return db.execute(query, {"count": count}).fetchone()["keys"] or ()


def streamed(db: Database, sql: str, parameters: Parameters) -> Iterator[Row]:
    """The rows of a query that may have very many, a few at a time."""
    if isinstance(db, sqlite3.Connection):
        return iter(db.execute(sql, dict(parameters)))
    return db.stream(sql, parameters)


def insert_rows(db: Database, table: str, rows: Sequence[Parameters], replacing: str = "") -> None:
    """All rows have the same columns. One that has the key `replacing` of an existing row takes its place."""
    if not rows:
        return
    ending = _replacing_clause(tuple(rows[0]), replacing) if replacing else ""
    if replacing and not isinstance(db, sqlite3.Connection):  # one statement cannot change a row twice
        key_of = itemgetter(*replacing.split(", "))
        rows = list({key_of(row): row for row in rows}.values())
    insert_with(db, table, rows, ending)


def insert_with(db: Database, table: str, rows: Sequence[Parameters], ending: str) -> None:
    """`ending` says what happens on a conflict."""
    if not rows:
        return
    if isinstance(db, sqlite3.Connection):
        db.executemany(f"{_insert_statement(table, tuple(rows[0]))} {ending}", rows)
    else:
        db.insert(table, rows, ending)


@functools.cache
def _insert_statement(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(f':{each}' for each in columns)})"


@functools.cache
def _replacing_clause(columns: tuple[str, ...], key: str) -> str:
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"ON CONFLICT ({key}) DO UPDATE SET {updates}"


def listed(name: str, values: Iterable[object]) -> tuple[str, dict[str, object]]:
    """What stands in the brackets of an IN, and its parameters, which are `name` with a number."""
    parameters = {f"{name}{number}": value for number, value in enumerate(values)}
    return ", ".join(f":{parameter}" for parameter in parameters) or "NULL", parameters


def for_each_of(db: Database, sql: str, values: Iterable[object], **others: object) -> list[Row]:
    """Run `sql`, which has `IN ({})` once, for any number of values. Returns all its rows."""
    remaining = list(values)
    if remaining and not isinstance(db, sqlite3.Connection):
        return db.execute(sql.replace("IN ({})", "= ANY(:values)"), others | {"values": remaining}).fetchall()
    rows = []
    for start in range(0, len(remaining), _MAX_LISTED):
        placeholders, parameters = listed("value", remaining[start : start + _MAX_LISTED])
        rows += db.execute(sql.format(placeholders), others | parameters).fetchall()
    return rows


def read_note(db: Database, name: str) -> int:
    """One of the numbers in the table `notes`, or 0."""
    row = db.execute("SELECT value FROM notes WHERE name = :name", {"name": name}).fetchone()
    return 0 if row is None else int(row["value"])


def raise_note(db: Database, name: str, value: int) -> None:
    """It is left as it is if it is larger already."""
    statement = """INSERT INTO notes (name, value) VALUES (:name, :value)
                   ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE notes.value < excluded.value"""
    db.execute(statement, {"name": name, "value": value})
