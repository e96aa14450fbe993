"""Read rocprofv3's database. The environment and the command line in it are never selected."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from profkit.errors import ProfkitError
from profkit.formats.chrome.dialects import nvtx
from profkit.formats.database import Batch, Database, Row, text
from profkit.formats.keep import Keep
from profkit.formats.records import Description, Events, Gatherer, events_of, keys_of
from profkit.formats.rocprof.process import Hardware, Number, Process, finish
from profkit.model.arrays import CACHE_SIZE, MISSING, Interner, Ints, Mask
from profkit.model.notices import Notices, excerpt
from profkit.model.trace import Trace

Shape = TypeVar("Shape")

_METADATA = re.compile(r"rocpd_metadata(\w*)", re.ASCII)
_EXTENTS = " ".join(f"{part}_size_{axis}" for part in ("grid", "workgroup") for axis in "xyz")
# For each table: its times, what says what a row is, and what only gives details.
_TABLES = {
    "region": ("start end", "pid tid name_id", ""),
    "sample": ("timestamp timestamp", "track_id", ""),
    "kernel_dispatch": (
        "start end",
        "pid agent_id stream_id queue_id kernel_id",
        f"{_EXTENTS} group_segment_size",
    ),
    "memory_copy": ("start end", "pid name_id src_agent_id dst_agent_id stream_id", "size"),
}
_ON_HOST = ("region", "sample")


class _Message(msgspec.Struct):
    message: str | None = None


def runs_in(database: Database) -> list[str]:
    """The suffixes of the tables. A merged database has one for each process."""
    return sorted(found[1] for table in database.tables if (found := _METADATA.fullmatch(table)))


def read(database: Database, keep: Keep) -> Trace:
    runs = [_Run(database, suffix, keep) for suffix in runs_in(database)]
    run_of = {table: run for run in runs for table in run.tables}
    found = Gatherer(Notices())
    for events in database.map(lambda batch: run_of[batch.table].extract(batch), run_of):
        found.add(events)
    return finish(found, [one for run in runs for one in run.processes.values()], keep)


class _Run:
    def __init__(self, database: Database, suffix: str, keep: Keep) -> None:
        self._database, self._suffix, self._keep = database, suffix, keep
        self.tables = {self._table(name): name for name in _TABLES}
        self._check_schema()
        self._strings = dict(self._rows("string", "id", "string"))
        self._tids = dict(self._rows("info_thread", "id tid"))
        self._tracks = {track: place for track, *place in self._rows("track", "id pid tid")}
        self._markers = [key for key, name in self._strings.items() if b"MARKER" in name.upper()]
        self._unknown = self._process()
        self.processes = {
            key: Process(**vars(self._unknown) | {"pid": pid})
            for key, pid in self._rows("info_process", "id pid")
        } | {None: self._unknown}
        self._describe = lru_cache(CACHE_SIZE)(self._describe_once)

    def _table(self, name: str) -> str:
        return f"rocpd_{name}{self._suffix}"

    def _rows(self, name: str, numbers: str, texts: str = "") -> list[Any]:
        return list(self._database.whole_rows(self._table(name), numbers, texts))

    def _check_schema(self) -> None:
        for table, name in self.tables.items():
            columns = self._database.columns(table)
            if columns and not columns.keys() >= {*_TABLES[name][0].split()}:
                version = dict(self._rows("metadata", "", "tag value")).get(b"schema_version", b"")
                raise ProfkitError(
                    f"this rocpd database has schema {excerpt(version)}, and profkit reads schema "
                    "3; record with `rocprofv3 --output-format json` instead"
                )

    def _process(self) -> Process:
        process, rows = Process(self._keep), self._database.rows
        process.host_name = next(
            (text(one) for (one,) in self._rows("info_node", "", "hostname")), ""
        )
        for key, number, kind, name, more in rows(
            self._table("info_agent"), "id type_index", "type product_name extdata"
        ):
            if kind == b"GPU":
                process.gpus[key] = len(process.gpus) if number is None else number
                process.hardware[key] = _decoded(more, Hardware)
                process.hardware[key].product_name = text(name or b"")
        for key, registers, name, symbol in rows(
            self._table("info_kernel_symbol"), "id arch_vgpr_count", "display_name kernel_name"
        ):
            process.kernels[key] = text(name or symbol or b""), registers
        names = self._rows("info_thread", "tid", "name")
        process.thread_names = {tid: text(name) for tid, name in names}
        return process

    def extract(self, batch: Batch) -> Events:
        database, table, event = self._database, batch.table, self._table("event")
        name = self.tables[table]
        times, meaning, details = _TABLES[name]
        own = f"{times} {meaning} {details if self._keep else ''}".split()
        selected = [database.select(table, column, "INTEGER") for column in own]
        # The other `correlation_id` is one that the program gave, and is usually 0.
        of_event = ["stack_id", *["category_id"] * (name in _ON_HOST)]
        selected += [database.select(event, column, "INTEGER") for column in of_event]
        start, end, *numbers = database.read_numbers(batch, selected, self._join(table))
        correlation = numbers.pop(-len(of_event))
        texts = Interner[bytes]()
        if name in _ON_HOST:
            numbers.append(self._messages(batch, np.isin(numbers[-1], self._markers), texts))
        key, rows = keys_of(numbers, len(start))
        if messages := list(texts):
            rows = [row if row[-1] is None else (*row[:-1], messages[row[-1]]) for row in rows]
        correlation[correlation == 0] = MISSING
        return events_of((self._describe(name, row) for row in rows), key, start, end, correlation)

    def _join(self, table: str) -> str:
        event = self._table("event")
        if not self._database.columns(event):
            return ""
        key = f"{event}.id" if "id" in self._database.columns(event) else "NULL"
        return f"LEFT JOIN {event} ON {key} = {self._database.select(table, 'event_id', 'INTEGER')}"

    def _messages(self, batch: Batch, is_marker: Mask, texts: Interner[bytes]) -> Ints:
        """A number for the JSON that holds each roctx text."""
        number = np.full(len(is_marker), MISSING)
        if is_marker.any():
            selected = [self._database.select(self._table("event"), "extdata", "TEXT")]
            rows = self._database.read(batch, selected, join=self._join(batch.table))
            found = [rows[row][0] or b"" for row in np.flatnonzero(is_marker).tolist()]
            is_whole = self._keep == Keep.EVERYTHING
            number[is_marker] = texts.numbers(
                found if is_whole else nvtx.without_serial_numbers(found)
            )
        return number

    def _describe_once(self, table: str, row: Row) -> Description | None:
        if table == "sample":
            track, category, more = row
            # Other samples are counters, and calls of no length, whose name the file does not keep.
            if not (message := _decoded(more, _Message).message):
                return None
            pid, tid = self._tracks.get(track, (None, None))
            return self._call(pid, tid, category, "roctxMarkA", message)
        if table == "region":
            pid, tid, name, category, more = row
            message = _decoded(more, _Message).message
            return self._call(pid, tid, category, self._string(name), message)
        process = self.processes.get(row[0], self._unknown)
        if table == "kernel_dispatch":
            return process.dispatch(*row[1:])
        return process.copy(self._string(row[1]), *row[2:])

    def _call(
        self, pid: Number, tid: Number, category: Number, name: str, message: str | None
    ) -> Description | None:
        process = self.processes.get(pid, self._unknown)
        return process.call(self._tids.get(tid, tid), self._string(category), name, message)

    def _string(self, key: Number) -> str:
        return text(self._strings.get(key, b""))


def _decoded(stored: bytes | None, shape: type[Shape]) -> Shape:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text(stored or b"{}"), type=shape)
    return shape()
