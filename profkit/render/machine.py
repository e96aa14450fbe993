"""JSON and CSV: every column, in nanoseconds and bytes."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson

from profkit.model.arrays import MISSING, Array
from profkit.model.table import Report, Table
from profkit.render.cells import printable

SCHEMA = 1
_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_A_TIME = 2**11  # The text of this many rows still fits the processor's cache.


class _Column(dict[object, str]):
    """Spells the cells of one column, each between the same two texts."""

    def __init__(self, before: str, after: str, spell: Callable[[Any], str]) -> None:
        self._before, self._after, self._spell = before, after, spell

    def __missing__(self, value: object) -> str:
        cell = self._cell(value)
        if value is None or isinstance(value, str):  # As keys, 1, 1.0 and True are equal.
            self[value] = cell
        return cell

    def _cell(self, value: object) -> str:
        return f"{self._before}{self._spell(value)}{self._after}"

    def cells(self, values: Array) -> list[str]:
        if values.dtype.kind not in "iuf":
            try:
                return list(map(self.__getitem__, values.tolist()))
            except TypeError:  # A list cannot be a key.
                return list(map(self._cell, values.tolist()))
        listed = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        absent = "null" if values.dtype.kind == "f" else str(MISSING)
        text = listed[1:-1].decode().replace(absent, self._spell(None))
        between = f"{self._after}\0{self._before}"
        return f"{self._before}{text.replace(',', between)}{self._after}".split("\0")


def _blocks(table: Table, columns: list[_Column], ending: str) -> Iterator[str]:
    """Many rows at a time. The table's last row lacks the `ending` of the others."""
    for first in range(0, len(table), _ROWS_AT_A_TIME):
        count = min(_ROWS_AT_A_TIME, len(table) - first)
        cells = [""] * (count * len(columns))
        for position, values in enumerate(table.columns.values()):
            cells[position :: len(columns)] = columns[position].cells(values[first : first + count])
        is_last = first + count == len(table)
        cells[-1] = cells[-1].removesuffix("\n").removesuffix(ending * is_last)
        yield "".join(cells)


def json_lines(report: Report) -> Iterator[str]:
    """One row a line. The text is ASCII, so no name can reach a terminal as a control code."""
    warnings = [{"code": w.code, "count": w.count, "message": w.message} for w in report.warnings]
    notes = {table.name: table.notes for table in report.tables if table.notes}
    head = {"schema": SCHEMA, "warnings": warnings, "headline": report.headline, "notes": notes}
    if report.verdict:
        head["verdict"] = report.verdict
    yield json.dumps(head)[:-1] + ', "tables": {'
    for position, table in enumerate(report.tables, 1):
        yield json.dumps(table.name) + ": ["
        last = len(table.columns) - 1
        columns = [
            _Column(f"{', ' if n else '  {'}{json.dumps(key)}: ", "},\n" * (n == last), json.dumps)
            for n, key in enumerate(table.columns)
        ]
        yield from _blocks(table, columns, ",")
        yield "]" + "," * (position < len(report.tables))
    yield "}}"


def _csv_cell(value: object) -> str:
    text = "" if value is None else printable(str(value))
    # A spreadsheet would run a cell that starts like a formula.
    if isinstance(value, str) and text.lstrip().startswith(_FORMULA_STARTS):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if '"' in text or "," in text else text


def csv_lines(table: Table) -> Iterator[str]:
    yield ",".join(table.columns)
    ends = [*"," * (len(table.columns) - 1), "\n"]
    yield from _blocks(table, [_Column("", end, _csv_cell) for end in ends], "")
