"""Rows from an SQLite file that may be damaged or not what it seems. Nothing is written."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple, TypeVar

import numpy as np

from profkit.errors import ProfkitError
from profkit.formats.inputs import BLOCK_BYTES, Input, Progress
from profkit.formats.pool import EVENTS_IN_A_TASK, ordered_map
from profkit.model.arrays import INT_MAX, INT_MIN, MISSING, Ints
from profkit.model.notices import excerpt

Row = tuple[Any, ...]
Result = TypeVar("Result")


class Batch(NamedTuple):
    table: str
    first: int  # These are row ids, and both ends are included.
    last: int


def _damaged(cause: object) -> ProfkitError:
    return ProfkitError(f"the SQLite database is damaged or cut short ({excerpt(str(cause))})")


@contextmanager
def opened(source: Input) -> Iterator["Database"]:
    with ExitStack() as stack:
        path = source.path
        if path is None:
            path = Path(stack.enter_context(TemporaryDirectory(prefix="profkit-")), "copy")
            _copy(source, path)
        try:
            yield Database(path, source.progress)
        # SQLite's message can quote bad bytes.
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise _damaged(error) from error


def _copy(source: Input, path: Path) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(iter(lambda: source.read(BLOCK_BYTES), b""))
    except OSError as error:
        cause = f"cannot unpack the database into {gettempdir()}: {error.strerror}"
        raise ProfkitError(cause) from error
    if source.cut_short:
        raise ProfkitError("the compressed data is cut short")


class Database:
    """Knows only stored tables and columns: a view or a computed column could run for ever."""

    def __init__(self, path: Path, progress: Progress | None) -> None:
        self.path, self.size, self._progress = path, path.stat().st_size, progress
        # SQLite itself misses a cut inside the last page, which it fills up with zeros.
        if self.size % self._ask("PRAGMA page_size")[0][0]:
            raise _damaged("its last page is not whole")
        query = "SELECT CAST(name AS TEXT) FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name.decode(errors="replace") for (name,) in self._ask(query) if name}
        self._columns: dict[str, dict[str, str]] = {}

    @property
    def has_unsaved_changes(self) -> bool:
        log = self.path.with_name(f"{self.path.name}-wal")
        return log.is_file() and log.stat().st_size > 0

    def _ask(self, query: str, *values: object) -> list[Row]:
        # Each query has its own connection, since none survives a fork. Being immutable, the
        # file is not locked and gets no journal.
        address = f"{self.path.absolute().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = bytes
            connection.execute("PRAGMA trusted_schema = OFF")
            return connection.execute(query, values).fetchall()

    def columns(self, table: str) -> dict[str, str]:
        """The type of each column. A table that is not there has none."""
        if table not in self._columns:
            found = self._ask(f"PRAGMA table_info({table})") if table in self.tables else []
            self._columns[table] = {
                name.decode(errors="replace"): _affinity(declared.upper())
                for _, name, declared, *_ in found
            }
        return self._columns[table]

    def batches(self, table: str) -> list[Batch]:
        query = f"SELECT _rowid_ FROM {table} WHERE _rowid_ >= ? ORDER BY 1 LIMIT 1 OFFSET ?"
        starts: list[int] = []
        found = self._ask(query, INT_MIN, 0) if self.columns(table) else []
        while found:
            (first,) = found[0]
            if not isinstance(first, int) or (starts and first <= starts[-1]):
                raise _damaged(f"the rows of {table} are out of order")
            starts.append(first)
            found = self._ask(query, first, EVENTS_IN_A_TASK)
        lasts = [*(start - 1 for start in starts[1:]), INT_MAX]
        return [Batch(table, *rowids) for rowids in zip(starts, lasts, strict=False)]

    def map(self, read: Callable[[Batch], Result], tables: Iterable[str]) -> Iterator[Result]:
        """What `read` makes of each batch of the tables, on every core."""
        batches = [batch for table in tables for batch in self.batches(table)]
        with closing(ordered_map(read, batches)) as results:
            for done, (_, result) in enumerate(results, 1):
                yield result
                if self._progress:
                    self._progress(self.size * done // len(batches))

    def select(self, table: str, column: str, affinity: str) -> str:
        """SQL for a column as one type, or for NULL if this export has no such column."""
        quoted = column.replace('"', '""')
        is_there = column in self.columns(table)
        return f'CAST({table}."{quoted}" AS {affinity})' if is_there else "NULL"

    def _query(self, batch: Batch, selected: Iterable[str], where: str, join: str) -> str:
        return (
            f"SELECT {', '.join(selected)} FROM {batch.table} NOT INDEXED {join} "
            f"WHERE {batch.table}._rowid_ BETWEEN {batch.first} AND {batch.last} AND {where} "
            f"LIMIT {EVENTS_IN_A_TASK}"
        )

    def read(
        self, batch: Batch, selected: Iterable[str], where: str = "1", join: str = ""
    ) -> list[Row]:
        return self._ask(self._query(batch, selected, where, join))

    def read_numbers(self, batch: Batch, selected: list[str], join: str = "") -> list[Ints]:
        """Integer columns, with MISSING for NULL.

        Each comes as one text, which takes half the time of an object for each value.
        """
        named = (f"ifnull({sql}, {MISSING}) AS c{n}" for n, sql in enumerate(selected))
        joined = ", ".join(f"group_concat(c{n})" for n in range(len(selected)))
        (texts,) = self._ask(f"SELECT {joined} FROM ({self._query(batch, named, '1', join)})")
        return [np.fromstring(text or b"", np.int64, sep=",") for text in texts]

    def rows(
        self, table: str, numbers: str = "", texts: str = "", where: str = "1"
    ) -> Iterator[Row]:
        """The integer columns named in `numbers`, then those in `texts`."""
        selected = [self.select(table, column, "INTEGER") for column in numbers.split()]
        selected += [self.select(table, column, "TEXT") for column in texts.split()]
        for batch in self.batches(table):
            yield from self.read(batch, selected, where)

    def whole_rows(self, table: str, numbers: str = "", texts: str = "") -> Iterator[Row]:
        return (row for row in self.rows(table, numbers, texts) if None not in row)


def _affinity(declared: bytes) -> str:
    return "INTEGER" if b"INT" in declared else "REAL" if b"REAL" in declared else "TEXT"


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def record(columns: Iterable[str], row: Row) -> dict[str, Any]:
    return {
        column: text(value) if isinstance(value, bytes) else value
        for column, value in zip(columns, row, strict=True)
        if value is not None
    }
