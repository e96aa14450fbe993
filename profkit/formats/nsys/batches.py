"""A batch of one table's rows as columns. Workers do this in parallel."""

from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np

from profkit.formats.chrome.dialects.base import Meaning
from profkit.formats.keep import Keep
from profkit.formats.nsys import nvtx
from profkit.formats.nsys.database import Batch, Database, Row, record
from profkit.formats.nsys.session import Session, process_of
from profkit.formats.nsys.tables import DEVICE_TABLES, HOST_TABLES, Record
from profkit.model.arrays import CACHE_SIZE, INT_MIN, Array, Interner

NO_TIME = INT_MIN
_TIMES = {"start": NO_TIME, "end": NO_TIME, "correlationId": -1}
_HOST_TRACK, _DEVICE_TRACK = ["globalTid"], ["globalPid", "deviceId", "streamId"]
_STRING_COLUMNS = ("mangledName", "jsonTextId")
# Serial numbers would make each event's details its own, and say no more than the order does.
_NOT_KEPT = (*_TIMES, "textId", "gridId", "eventSyncId", "callchainId", "binaryData")
_NO_STREAM = 2**32 - 1

Track = tuple[int, ...]
"""A global thread id; or a process, a device and a stream."""


@dataclass
class Events:
    """The columns `meaning`, `track` and `details` hold positions in the lists."""

    columns: dict[str, Array]
    meanings: list[Meaning]
    tracks: list[Track]
    details: list[bytes]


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
        wanted = {Keep.TIMES: numbers, Keep.DETAILS: [*numbers, *spec.detail_columns.split()]}
        kept = [column for column in stored if column not in _NOT_KEPT and column != "text"]
        columns = [column for column in dict.fromkeys(numbers + kept) if column in stored]
        return {
            column: known.get(column, stored[column])
            for column in columns
            if column in wanted.get(self._keep, columns)
        }

    def extract(self, batch: Batch) -> Events:
        table, select = batch.table, self._database.select
        selected = [f"ifnull({select(table, c, 'INTEGER')}, {none})" for c, none in _TIMES.items()]
        selected += [select(table, *column) for column in self._columns[table].items()]
        if table == "NVTX_EVENTS":
            selected += [select(table, "text", "TEXT"), select(table, "textId", "INTEGER")]
        start, end, correlation, *described = self._database.read_columns(batch, selected)
        if table == "NVTX_EVENTS":
            described[-2:] = [self._nvtx_texts(*described[-2:])]
        keys = Interner[Row]()
        key = keys.numbers(zip(*described, strict=True) if described else [()] * len(start))

        meanings, tracks, details = Interner[Meaning](), Interner[Track](), Interner[bytes]()
        numbers = np.full((len(keys), 4), -1, np.int32)
        for number, values in enumerate(keys):
            if found := self._describe(table, values):
                numbers[number] = meanings[found[0]], tracks[found[1]], details[found[2]], found[3]
        columns: dict[str, Array] = dict(
            zip(("meaning", "track", "details", "may_cross"), numbers[key].T, strict=True)
        )
        for name, column in (("start", start), ("end", end), ("correlation", correlation)):
            columns[name] = np.fromiter(column, np.int64, len(column))
        known = columns["meaning"] >= 0
        columns = {name: values[known] for name, values in columns.items()}
        return Events(columns, list(meanings), list(tracks), list(details))

    def _nvtx_texts(self, own: Row, registered: Row) -> Row:
        stored = self._session.stored
        texts = [text or stored(number) for text, number in zip(own, registered, strict=True)]
        return tuple(texts if self._keep == Keep.EVERYTHING else nvtx.without_serial_numbers(texts))

    def _describe_once(self, table: str, values: Row) -> tuple[Meaning, Track, bytes, bool] | None:
        row = record([*self._columns[table], "text"][: len(values)], values)
        if not (event := self._tables[table].read(row, self._session)):
            return None
        track = (row.pop("globalTid", 0),) if table in HOST_TABLES else self._stream(row)
        row |= {key: self._session.string(row[key]) for key in _STRING_COLUMNS if key in row}
        details = msgspec.json.encode(row | event.details) if self._keep else b"{}"
        return event.meaning, track, details, event.may_cross

    def _stream(self, row: Record) -> Track:
        pid, stream = process_of(row.pop("globalPid", 0)), row.pop("streamId", 0)
        device = self._session.device(pid, row.pop("deviceId", 0))
        return pid, device, -1 if stream == _NO_STREAM else stream
