"""Tables as library users get them: they print well and become data frames."""

import shutil
from collections.abc import Iterator
from html import escape
from importlib import import_module
from typing import Any

import numpy as np

from profkit.driver.caller import Caller
from profkit.enrich.names import shorten
from profkit.model import table as model
from profkit.model.arrays import Array
from profkit.model.privacy import anonymous, published
from profkit.model.units import counted
from profkit.render import cells, choose
from profkit.render.terminal import Terminal


class Table:
    """Rows and columns under the keys that `--format json` has. Not measured is None."""

    def __init__(self, table: model.Table) -> None:
        self._table = table

    @property
    def name(self) -> str:
        return self._table.name

    @property
    def columns(self) -> list[str]:
        return list(self._table.columns)

    @property
    def notes(self) -> list[str]:
        """What a reader must know about these numbers, or why there are none."""
        return list(self._table.notes)

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._table)

    def __getitem__(self, key: str | int | slice) -> Any:
        """A column as a list, a row as a dict, or some rows as a list."""
        if isinstance(key, str):
            return self._table[key]
        rows = np.atleast_1d(np.array(range(len(self))[key], np.int64))
        columns = {name: values[rows] for name, values in self._table.columns.items()}
        found = list(model.Table(self.name, "", columns))
        return found if isinstance(key, slice) else found[0]

    def __repr__(self) -> str:
        return _printed(model.Report([self._table]))

    def _repr_html_(self) -> str:
        (table,) = published(model.Report([self._table.top(self._table.limit)])).tables
        keys = cells.in_reading_order(table, cells.worth_showing(table))
        head = "".join(f"<th>{escape(cells.heading(key))}</th>" for key in keys)
        rows = map("".join, zip(*(_html_cells(table, key) for key in keys), strict=True))
        hidden = [f"{counted(table.hidden, 'more row')}."] * bool(table.hidden)
        notes = "".join(f"<p>{escape(cells.printable(note))}</p>" for note in hidden + table.notes)
        body = "".join(f"<tr>{row}</tr>" for row in [head, *rows])
        return _block(f"<table><caption>{escape(table.title)}</caption>{body}</table>{notes}")

    def to_pandas(self) -> Any:
        """A pandas DataFrame. Numbers have nullable types, so nanoseconds stay exact."""
        pandas = import_module("pandas")
        arrays = {"i": pandas.arrays.IntegerArray, "f": pandas.arrays.FloatingArray}
        return pandas.DataFrame(
            {
                key: arrays[kind](values.copy(), model.is_missing(values))
                if (kind := values.dtype.kind) in arrays
                else values
                for key, values in self._table.columns.items()
            }
        )

    def to_polars(self) -> Any:
        polars = import_module("polars")

        def series(key: str, values: Array) -> Any:
            missing = model.is_missing(values)
            if values.dtype == object:
                return polars.Series(key, values.tolist(), str if missing.all() else None)
            return polars.Series(key, values).scatter(np.flatnonzero(missing), None)

        return polars.DataFrame([series(*column) for column in self._table.columns.items()])


class Report:
    """A command's tables by name: `report.findings` or `report["findings"]`."""

    def __init__(self, report: model.Report, caller: Caller) -> None:
        self._report, self._caller = report, caller
        self.verdict = report.verdict
        self.tables = {table.name: Table(table) for table in report.tables}
        self.headline = " ".join(report.headline)
        self.warnings = list(report.warnings)

    @property
    def passed(self) -> bool:
        """Whether the command would exit with 0: no gate failed, and the sides could be judged."""
        return not (self.verdict and self.verdict.status)

    def text(self) -> str:
        """The report as the command prints it, in the format that it was made for."""
        lines = choose.lines(self._report, self._caller.format, self._caller.unit)
        return "".join(f"{line}\n" for line in lines)

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __getattr__(self, name: str) -> Table:
        if name not in vars(self).get("tables", ()):
            raise AttributeError(f"this report has no table {name!r}")
        return self.tables[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.tables})

    def __repr__(self) -> str:
        return _printed(self._report)

    def _repr_html_(self) -> str:
        tables = (table._repr_html_() for table in self.tables.values() if table or table.notes)
        return _block(
            f"<p>{escape(cells.printable(anonymous(self.headline)))}</p>{''.join(tables)}"
        )


def _printed(report: model.Report) -> str:
    terminal = Terminal(shutil.get_terminal_size().columns, all_rows="to_pandas()")
    return "\n".join(terminal.lines(published(report)))


def _block(html: str) -> str:
    """The classes stop a notebook from typesetting what lies between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _html_cells(table: model.Table, key: str) -> list[str]:
    values = cells.cells(table, key)
    if not cells.is_text(table, key):
        return [f'<td style="white-space:nowrap">{escape(value)}</td>' for value in values]
    short = values if key in cells.PROSE_KEYS else shorten(values, cells.NAME_WIDTH)
    is_tree = isinstance(table, model.TreeTable) and key == "name"
    depths = table["depth"] if is_tree else [0] * len(values)
    return [
        f'<td style="text-align:left;padding-left:{depth + 0.5}em" title="{escape(whole)}">'
        f"{escape(text)}</td>"
        for text, whole, depth in zip(short, values, depths, strict=True)
    ]
