"""JSON and CSV: every column, in nanoseconds and bytes."""

import csv
import json
from collections.abc import Iterator
from io import StringIO

from profkit.model.table import Report, Table
from profkit.render.cells import printable

SCHEMA = 1
_FORMULA_STARTS = ("=", "+", "-", "@")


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
        for number, row in enumerate(table, 1):
            yield "  " + json.dumps(row) + "," * (number < len(table))
        yield "]" + "," * (position < len(report.tables))
    yield "}}"


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_lines(table: Table) -> Iterator[str]:
    yield ",".join(table.columns)
    line = StringIO()
    writer = csv.writer(line, lineterminator="")
    for row in table:
        writer.writerow(map(_as_text, row.values()))
        yield line.getvalue()
        line.seek(0)
        line.truncate()
