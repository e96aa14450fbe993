"""A batch of one table's rows as columns. Workers do this in parallel."""

from functools import lru_cache

import msgspec

from profkit.formats.chrome.dialects import nvtx
from profkit.formats.database import Batch, Database, Row, record
from profkit.formats.keep import Keep
from profkit.formats.nsys.session import Session, process_of
from profkit.formats.nsys.tables import DEVICE_TABLES, HOST_TABLES, Record
from profkit.formats.records import Description, Events, Track, events_of, keys_of
from profkit.model.arrays import CACHE_SIZE, Interner

_TIMES = ("start", "end", "correlationId")
_HOST_TRACK, _DEVICE_TRACK = ["globalTid"], ["globalPid", "deviceId", "streamId"]
_STRING_COLUMNS = ("mangledName", "jsonTextId")
# Serial numbers would make each event's details its own, and say no more than the order does.
_NOT_KEPT = (*_TIMES, "textId", "gridId", "eventSyncId", "callchainId", "binaryData")
_NO_STREAM = 2**32 - 1


class Extractor:
    def __init__(self, database: Database, session: Session, keep: Keep) -> None:
        self._database, self._session, self._keep = database, session, keep
        self._tables = HOST_TABLES | DEVICE_TABLES
        self._columns = {table: self._describing(table) for table in self._tables}
        self._describe = lru_cache(CACHE_SIZE)(self._describe_once)

    def _describing(self, table: str) -> dict[str, str]:
        """The columns to read beside the times, with their types."""
        spec, stored = self._tables[table], self._database.columns(table)
        numbers = [*(_HOST_TRACK if table in HOST_TABLES else _DEVICE_TRACK), *spec.columns.split()]
        known = dict.fromkeys((*numbers, *spec.detail_columns.split(), *_STRING_COLUMNS), "INTEGER")
        wanted = {
            Keep.TIMES: numbers,
            Keep.SHAPES: numbers,
            Keep.DETAILS: [*numbers, *spec.detail_columns.split()],
        }
        kept = [column for column in stored if column not in _NOT_KEPT and column != "text"]
        columns = [column for column in dict.fromkeys(numbers + kept) if column in stored]
        return {
            column: known.get(column, stored[column])
            for column in columns
            if column in wanted.get(self._keep, columns)
        }

    def extract(self, batch: Batch) -> Events:
        table, select = batch.table, self._database.select
        types = self._columns[table]
        integers = [column for column in types if types[column] == "INTEGER"]
        start, end, correlation, *numbers = self._database.read_numbers(
            batch, [select(table, column, "INTEGER") for column in (*_TIMES, *integers)]
        )
        others = {
            column: [row[0] for row in self._database.read(batch, [select(table, column, kind)])]
            for column, kind in types.items()
            if kind != "INTEGER"
        }
        if table == "NVTX_EVENTS":
            others["text"] = self._nvtx_texts(batch)
        values = Interner[Row]()
        numbers += [values.numbers(zip(*others.values(), strict=True))] if others else []
        key, rows = keys_of(numbers, len(start))
        if distinct := list(values):
            rows = [row[:-1] + distinct[row[-1]] for row in rows]
        columns = (*integers, *others)
        described = (self._describe(table, columns, row) for row in rows)
        return events_of(described, key, start, end, correlation)

    def _nvtx_texts(self, batch: Batch) -> list[bytes]:
        select, stored = self._database.select, self._session.stored
        selected = [select(batch.table, "text", "TEXT"), select(batch.table, "textId", "INTEGER")]
        texts = [own or stored(number) for own, number in self._database.read(batch, selected)]
        return texts if self._keep == Keep.EVERYTHING else nvtx.without_serial_numbers(texts)

    def _describe_once(self, table: str, columns: Row, values: Row) -> Description | None:
        row = record(columns, values)
        if not (event := self._tables[table].read(row, self._session)):
            return None
        thread = row.pop("globalTid", 0) if table in HOST_TABLES else None
        track = self._stream(row) if thread is None else (process_of(thread), thread)
        row |= {key: self._session.string(row[key]) for key in _STRING_COLUMNS if key in row}
        details = msgspec.json.encode(row | event.details) if self._keep else b"{}"
        return Description(event.meaning, track, details, event.may_cross)

    def _stream(self, row: Record) -> Track:
        pid, stream = process_of(row.pop("globalPid", 0)), row.pop("streamId", 0)
        device = self._session.device(pid, row.pop("deviceId", 0))
        return pid, device, -1 if stream == _NO_STREAM else stream
