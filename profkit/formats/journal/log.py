"""A journal's records as columns, and the facts that it states."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from profkit.agent import journal
from profkit.agent.options import AUTO, Options
from profkit.errors import LATER_VERSION, ProfkitError
from profkit.model.arrays import Ints

_RECORD = np.dtype([("code", "<u4"), ("track", "<u4"), ("value", "<i8")])
_OPERATIONS = 2**journal.OPERATION_BITS
# A larger value is damage: it would be nine years, or more bytes than a machine has.
_MAX_DISTANCE = 2**58
LAYER_CALL, LAYER_END, SAMPLE = range(-3, 0)
"""Operations that the file writes as CALL and RETURN, and that only their labels tell apart."""


class Log:
    def __init__(self, data: bytes) -> None:
        if len(data) < journal.HEADER.size or not data.startswith(journal.MAGIC):
            raise ProfkitError("the journal is cut short before its first event")
        _, version, self.disk_filled = journal.HEADER.unpack_from(data)
        if version > journal.VERSION:
            raise ProfkitError(LATER_VERSION)
        count = (len(data) - journal.HEADER.size) // _RECORD.itemsize
        records = np.frombuffer(data, _RECORD, count, journal.HEADER.size)
        operation = (records["code"] % _OPERATIONS).astype(np.int8)

        self.facts = defaultdict[str, list[Any]](list)
        text = records[operation == journal.TEXT].view(np.uint8).reshape(-1, _RECORD.itemsize)
        for line in text[:, 4:].tobytes().split(b"\n")[:-1]:
            for key, value in msgspec.json.decode(line, type=dict[str, Any]).items():
                self.facts[key].append(value)
        if not self.facts["process"]:
            raise ProfkitError("the journal is cut short before its first event")

        events = operation > journal.TEXT
        self.operation: Ints = operation[events]
        self.number: Ints = (records["code"][events] // _OPERATIONS).astype(np.int32)
        self.track: Ints = records["track"][events].view(np.int32)
        self.value: Ints = records["value"][events]
        self.process: dict[str, int] = self.last("process")
        self._check_ranges(count)
        self._set_notes_apart()
        self.options = Options(**self.last("options"))
        self.rank: int | None = (self.last("rank") or [None])[0]
        self.step_source = int(self.number[self.rows(journal.STEP)].max(initial=AUTO))

    def _check_ranges(self, records: int) -> None:
        """Tracks are numbered as they appear, and each has a record."""
        start = np.where(self.operation <= journal.STEP, self.process["start"], 0)
        is_wild = (self.value < start - _MAX_DISTANCE) | (self.value > start + _MAX_DISTANCE)
        if (is_wild | (self.track < 0) | (self.track > records)).any():
            raise ProfkitError("the journal is corrupt")

    def _set_notes_apart(self) -> None:
        rows, labels = self.rows(journal.CALL, journal.RETURN), self.facts["label"]
        for kind, call in ((journal.LAYER_KIND, LAYER_CALL), (journal.SAMPLE_KIND, SAMPLE)):
            noted = rows[np.isin(self.number[rows], [one[0] for one in labels if one[2] == kind])]
            self.operation[noted] = np.where(self.operation[noted] == journal.CALL, call, LAYER_END)

    def last(self, key: str) -> Any:
        return self.facts[key][-1] if self.facts[key] else None

    def rows(self, first: int, last: int | None = None) -> Ints:
        """The records of one operation, or of several that follow each other."""
        return np.flatnonzero((self.operation >= first) & (self.operation <= (last or first)))

    @property
    def step_rows(self) -> Ints:
        """The ends of the steps, found in the best way that the program offered."""
        rows = self.rows(journal.STEP)
        return rows[np.equal(self.number[rows], self.step_source)]

    @property
    def has_spans(self) -> bool:
        return bool(np.isin(self.operation, _OPENING).any())

    @property
    def end(self) -> int:
        """When the recording was closed or, if it never was, the time of its last record."""
        times = self.value[self.operation <= journal.STEP]
        return int(self.last("closed") or times.max(initial=self.process["start"]))


_OPENING = (journal.ENTER, journal.PUSH, journal.POP, journal.MARK, journal.TIMER_START)
