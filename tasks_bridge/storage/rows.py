"""Reads and writes many rows with little work for each. It is a shortcut around the ORM, for hot paths only.

The ORM prepares every field of every row through several calls, which was a third of the recorder's time. Only
these paths may use this module, and all other code uses the plain ORM:

- recording a batch of observations;
- claiming polls and actions, and the tick of an idle process;
- the queries for the lists of tasks, facets, search and the overview;
- exporting tasks;
- appending audit entries.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from datetime import UTC, datetime
from functools import cache, lru_cache
from operator import itemgetter
from types import GenericAlias
from typing import Any, NamedTuple, Self

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connections, models
from django.db.models.base import ModelState
from django.db.models.expressions import RawSQL

from tasks_bridge.fields import CompactDateTimeField, from_microseconds, to_microseconds

Converters = list[tuple[int, Callable[[Any], Any]]]
# This table gives the SQL that puts a field into SQLite's JSON, and the type that it is read back as.
_PACKED: dict[type, tuple[str, object]] = {
    models.DateTimeField: ("{} || 'Z'", datetime | None),
    models.BooleanField: ("{}", bool | None),
    models.JSONField: ("json({})", Any),
}


@cache
def _fields(model: type[models.Model]) -> dict[str, models.Field[Any, Any]]:
    return {field.attname: field for field in model._meta.concrete_fields}


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    fields = _fields(model)
    computed = {
        name: field.default for name, field in fields.items() if field.has_default() and callable(field.default)
    }
    return {name: field.get_default() for name, field in fields.items()}, computed


def _instance[Row: models.Model](model: type[Row], values: dict[str, Any]) -> Row:
    row = model.__new__(model)
    row.__dict__, row._state = values, ModelState()
    return row


def new_row[Row: models.Model](model: type[Row], **values: Any) -> Row:
    """Makes a row as `model(**values)` would, but takes column names only."""
    fixed, computed = _defaults(model)
    for name in computed.keys() - values.keys() if computed else ():
        values[name] = computed[name]()
    return _instance(model, fixed | values)


def listed(numbers: Iterable[int]) -> str:
    """Returns the numbers as a list for SQL's IN."""
    return ",".join(map(str, map(int, numbers))) or "NULL"


def among(numbers: Iterable[int]) -> RawSQL:
    """Returns the numbers as a value for `__in`. Given a list, the ORM would prepare each number by itself."""
    return RawSQL(listed(numbers), ())


def _convert(columns: list[Sequence[Any]], converters: Converters) -> Iterable[Sequence[Any]]:
    """Converts the values column by column, which leaves the looping to C. Returns the rows."""
    for index, convert in converters if columns else ():
        columns[index] = [None if value is None else convert(value) for value in columns[index]]
    return zip(*columns, strict=True)


def _converted(rows: Iterable[Sequence[Any]], converters: Converters) -> Iterable[Sequence[Any]]:
    return _convert([*zip(*rows, strict=True)], converters) if converters else rows


def _converters(model: type[models.Model], names: Iterable[str], by_type: Mapping[type, Any]) -> Converters:
    found = (by_type.get(type(_fields(model)[name])) for name in names)
    return [(index, convert) for index, convert in enumerate(found) if convert]


# The text is cached, because one moment goes into several columns and rows.
@lru_cache(maxsize=4096)
def _as_sqlite_text(at: datetime) -> str:
    return at.astimezone(UTC).isoformat(" ")[:-6]


def _write_each(model: type[models.Model], sql: str, names: Sequence[str], columns: list[Sequence[Any]]) -> None:
    connection = connections["default"]
    by_type: dict[type, Any] = {models.JSONField: lambda value: connection.ops.adapt_json_value(value, None)}
    if connection.vendor == "sqlite":
        by_type[models.DateTimeField], by_type[CompactDateTimeField] = _as_sqlite_text, to_microseconds
    execute_each(sql, list(_convert(columns, _converters(model, names, by_type))))


def execute_each(sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Runs the statement once for each row.

    PostgreSQL gets them as one query. During psycopg's `executemany`, a session never counts as idle, so a process that
    froze then would keep its locks for good.
    """
    connection = connections["default"]
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "sqlite":
            cursor.executemany(sql, rows)
        elif rows:
            cursor.execute(";".join(cursor.mogrify(sql, row) for row in rows))


def _write_at_once(table: str, sql: str, rows: list[dict[str, Any]]) -> None:
    """Writes all the rows in one statement, because PostgreSQL plans each row of an `executemany` anew.

    `sql` has {} where it reads the rows.
    """
    with connections["default"].cursor() as cursor:
        cursor.execute(
            sql.format(f'json_populate_recordset(NULL::"{table}", %s) AS given'), [msgspec.json.encode(rows).decode()]
        )


class _Reading(NamedTuple):
    columns: str
    names: list[str]
    # This function turns rows that have the key and then `columns` into the values of `names`.
    values: Callable[[list[tuple[Any, ...]]], Iterable[Sequence[Any]]]


@cache
def _reading(model: type[models.Model], vendor: str) -> _Reading:
    fields = _fields(model)
    columns = {name: f'"{model._meta.db_table}"."{name}"' for name in fields}
    if vendor != "sqlite":
        converters = _converters(model, fields, {models.JSONField: msgspec.json.decode})
        return _Reading(
            ", ".join(columns.values()), [*fields], lambda rows: _converted([row[1:] for row in rows], converters)
        )
    # Python's sqlite3 gives up the GIL for each column, so they come as one. SQLite's JSON would round the floats.
    floats = [name for name, field in fields.items() if isinstance(field, models.FloatField)]
    packed = {name: _PACKED.get(type(field), ("{}", Any)) for name, field in fields.items() if name not in floats}
    array = ", ".join(sql.format(columns[name]) for name, (sql, _) in packed.items())
    decode = msgspec.json.Decoder(GenericAlias(tuple, tuple(kind for _, kind in packed.values())), strict=False).decode
    converters = _converters(model, packed, {CompactDateTimeField: from_microseconds})
    return _Reading(
        ", ".join([f"json_array({array})", *(columns[name] for name in floats)]),
        [*packed, *floats],
        lambda rows: _converted([decode(row[1]) + row[2:] for row in rows], converters),
    )


def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connections["default"].cursor() as cursor:
        cursor.execute(sql, parameters)
        rows: list[tuple[Any, ...]] = cursor.fetchall()
    return rows


def distinct_values_sql(model: type[models.Model], column: str) -> str:
    """Returns a query for `value`. It hops along the column's index to each next one, where DISTINCT would read all."""
    least = f"SELECT min({column}) FROM {model._meta.db_table} WHERE {column}"
    hops = f"{least} IS NOT NULL UNION ALL SELECT ({least} > value) FROM found WHERE value IS NOT NULL"
    return f"WITH RECURSIVE found(value) AS ({hops}) SELECT value FROM found WHERE value IS NOT NULL"


def distinct_values(model: type[models.Model], column: str) -> list[Any]:
    return [value for (value,) in fetch(distinct_values_sql(model, column))]


class Prepared:
    """Compiles a `values_list` once. Its rows are the database's own, so times are as it stores them."""

    def __init__(self, rows: models.QuerySet[Any, Any]) -> None:
        try:
            self.sql, self.parameters = rows.query.get_compiler("default").as_sql()
        except EmptyResultSet:
            self.sql, self.parameters = "", ()

    def inside(self, outer: str) -> Self:
        """Makes this query a part of `outer`, which has {} in its place."""
        self.sql = self.sql and outer.format(self.sql)
        return self

    def fetch(self) -> list[tuple[Any, ...]]:
        return fetch(self.sql, self.parameters) if self.sql else []


def _load[Row: models.Model](model: type[Row], start: str, rest: str, parameters: Sequence[Any]) -> list[Row]:
    columns, names, values = _reading(model, connections["default"].vendor)
    found = values(fetch(f"{start}, {columns} FROM {rest}", parameters))
    return [_instance(model, dict(zip(names, row, strict=False))) for row in found]


def load_rows[Row: models.Model](rows: models.QuerySet[Row]) -> list[Row]:
    ids = Prepared(rows.values_list("pk"))
    # The ORM's ordering may go by position, so the key stays first.
    start, _, rest = ids.sql.partition(" FROM ")
    return _load(rows.model, start, rest, ids.parameters) if ids.sql else []


def load_where[Row: models.Model](model: type[Row], condition: str, parameters: Sequence[Any] = ()) -> list[Row]:
    """Loads rows in the order of their ids. The ORM would take longer to compile such a query than it runs."""
    table, key = model._meta.db_table, model._meta.pk.column
    return _load(model, f'SELECT "{key}"', f'"{table}" WHERE {condition} ORDER BY 1', parameters)


def marks(values: Sized) -> str:
    """Returns the placeholders for SQL's IN."""
    return ", ".join(["%s"] * len(values)) or "NULL"


def load_by_id[Row: models.Model](model: type[Row], ids: Collection[int], *, lock: bool = False) -> list[Row]:
    """Loads rows in the order of their ids, which is also the order in which they are locked."""
    table, key = model._meta.db_table, model._meta.pk.column
    locking = " FOR NO KEY UPDATE" * (lock and connections["default"].vendor != "sqlite")
    rest = f'"{table}" WHERE "{key}" IN ({listed(ids)}) ORDER BY 1{locking}'
    return _load(model, f'SELECT "{key}"', rest, ()) if ids else []


def insert_rows(rows: Sequence[models.Model], *, with_ids: bool = False) -> None:
    """Inserts rows of one model. `with_ids` gives each row its new id. Call it inside `writing`."""
    if not rows:
        return
    model = type(rows[0])
    if with_ids:
        for row, pk in zip(rows, new_ids(model, len(rows)), strict=True):
            row.pk = pk
    names = [name for name in _fields(model) if name != "id" or rows[0].pk is not None]
    columns = zip(*map(itemgetter(*names), map(vars, rows)), strict=True)
    insert_columns(model, dict(zip(names, columns, strict=True)))


def insert_columns(model: type[models.Model], columns: Mapping[str, Sequence[Any]]) -> None:
    """Inserts a row for each value of the columns. A column that is left out gets its default, which must be empty."""
    table, defaults = model._meta.db_table, _defaults(model)[0]
    # Most columns are empty in every row, and passing a value costs more than storing it.
    literals = {
        name: literal
        for name, literal in _empty_literals(model).items()
        if name not in columns or columns[name].count(defaults[name]) == len(columns[name])
    }
    given = {name: values for name, values in columns.items() if name not in literals}
    start = f'INSERT INTO "{table}" ({_quoted([*given, *literals])})'
    rest = "".join(f", {literal}" for literal in literals.values())
    if connections["default"].vendor == "sqlite":
        _write_each(model, f"{start} VALUES ({marks(given)}{rest})", [*given], [*given.values()])
    else:
        rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
        _write_at_once(table, f"{start} SELECT {_quoted(given)}{rest} FROM {{}}", rows)


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _empty_literals(model: type[models.Model]) -> dict[str, str]:
    """Returns the SQL for each column's default, where that is empty."""
    sql, defaults = {type(None): "NULL", bool: "FALSE", int: "0", str: "''"}, _defaults(model)[0]
    optional = (name for name, field in _fields(model).items() if field.null or field.has_default())
    return {name: sql[type(defaults[name])] for name in optional if defaults[name] in (None, 0, "")}


def new_ids(model: type[models.Model], count: int) -> Sequence[int]:
    """Returns ids for rows that are inserted next. Call it inside `writing`."""
    table = model._meta.db_table
    connection = connections["default"]
    with connection.cursor() as cursor:
        if connection.vendor != "sqlite":
            cursor.execute(
                "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)", [table, count]
            )
            return [pk for (pk,) in cursor.fetchall()]
        # We hold the write lock, and inserting the ids moves the sequence on.
        cursor.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s", [table])
        (last,) = cursor.fetchone()
        return range(last + 1, last + 1 + count)


def update_rows(model: type[models.Model], changes: Mapping[Any, Mapping[str, Any]]) -> None:
    """Sets different values on many rows, by primary key."""
    table, key = model._meta.db_table, model._meta.pk.attname
    by_columns: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    for pk, values in changes.items():
        if values:
            by_columns[tuple(values)].append(pk)
    for names, pks in by_columns.items():
        if len(pks) == 1 or connections["default"].vendor == "sqlite":
            assignments = ", ".join(f'"{name}" = %s' for name in names)
            sql = f'UPDATE "{table}" SET {assignments} WHERE "{key}" = %s'
            _write_each(model, sql, names, [*zip(*(changes[pk].values() for pk in pks), strict=True), pks])
        else:
            assignments = ", ".join(f'"{name}" = given."{name}"' for name in names)
            sql = f'UPDATE "{table}" SET {assignments} FROM {{}} WHERE "{table}"."{key}" = given."{key}"'
            _write_at_once(table, sql, [{**changes[pk], key: pk} for pk in pks])
