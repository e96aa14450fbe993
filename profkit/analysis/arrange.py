"""Filter, sort and shorten tables as the user asked."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from profkit.analysis.views import Request
from profkit.errors import ProfkitError
from profkit.model.table import Table

_UNIT_SUFFIXES = ("", "_ns", "_bytes", "_pct", "_gbps")
_ASCENDING = ("step", "start_ns", "index", "id", "depth", "rank")
_NOT_BY_NAME = ("devices", "peaks", "steps", "distributed")  # their `name` is a detail


def name_test(pattern: str) -> Callable[[str], bool]:
    """Matches a name that holds `pattern`, as plain text or as a regular expression."""
    plain = pattern.casefold()
    try:
        expression = re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError):  # such as `kernel<float>(`, copied from a table
        expression = re.compile(re.escape(pattern))
    return lambda name: plain in name.casefold() or bool(expression.search(name))


def _column(table: Table, asked: str) -> str | None:
    """A column by its key, with or without the unit, or by its heading."""
    stem = re.sub(r"[\s_-]+", "_", asked.lower().replace("%", " pct").strip())
    stem = "step_ns" if stem == "step_time" else stem
    keys = (side + stem + suffix for side in ("", "cpu_") for suffix in _UNIT_SUFFIXES)
    return next((key for key in keys if key in table.columns), None)


def arrange(tables: list[Table], request: Request) -> list[Table]:
    """A sort applies to each table that has the column, and at least one must."""
    if request.sort and tables and not any(_column(table, request.sort) for table in tables):
        keys = ", ".join(dict.fromkeys(key for table in tables for key in table.columns))
        raise ProfkitError(f"no column is called {request.sort!r}: use one of {keys}")
    return [_arranged(table, request) for table in tables]


def _arranged(table: Table, request: Request) -> Table:
    if request.filter and "name" in table.columns and table.name not in _NOT_BY_NAME and len(table):
        test = cache(name_test(request.filter))
        table = table.where(np.array([test(name or "") for name in table.columns["name"]], bool))
        if not len(table):
            table.notes = [f"No name matches {request.filter!r}."]
    key = _column(table, request.sort) if request.sort else None
    if key:
        ascending = table.columns[key].dtype == object or key in _ASCENDING
        table = table.sort(key, descending=ascending == request.reverse)
        if table.shown:
            table.shown = list(dict.fromkeys([table.shown[0], key, *table.shown]))
    elif request.reverse and table.sorted_by:
        table = table.sort(table.sorted_by, descending=table.sorted_by in _ASCENDING)
    if request.top is not None:
        table = table.top(request.top or None)
        table.limit = None
    return table
