"""Tables that fit the terminal: the most important columns that have room, and short names."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from profkit.model.table import Report, Table, TreeTable
from profkit.model.units import counted
from profkit.render import cells
from profkit.render.names import shorten, width_of

_GAP = 2
_LEAST_NAME_WIDTH, _LEAST_TEXT_WIDTH = 26, 16
_MAX_INDENT = 12


@dataclass
class _Column:
    heading: str
    cells: list[str]
    is_text: bool
    least: int  # the width that it cannot do without
    most: int  # the width that shows everything
    width: int = 0


class Terminal:
    def __init__(self, width: int, unit: str | None = None, color: bool = False) -> None:
        self.width, self.unit, self.color = max(width, 40), unit, color

    def lines(self, report: Report) -> Iterator[str]:
        blocks = [self._wrapped(report.headline)]
        blocks += [list(self._table(table)) for table in report.tables if len(table) or table.notes]
        for position, block in enumerate(filter(None, blocks)):
            if position:
                yield ""
            yield from block

    def _styled(self, text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.color else text

    def _wrapped(self, paragraphs: list[str], indent: str = "") -> list[str]:
        wrapper = textwrap.TextWrapper(self.width, indent, indent, break_on_hyphens=False)
        return [line for text in paragraphs for line in wrapper.wrap(cells.printable(text))]

    def _table(self, table: Table) -> Iterator[str]:
        table = table.top(table.limit)
        by = f" (by {cells.heading(table.sorted_by)})" if table.sorted_by and len(table) > 1 else ""
        yield self._styled(cells.printable(table.title), 1) + self._styled(by, 2)
        if len(table):
            yield from self._grid(table)
        hidden = (
            [f"{counted(table.hidden, 'more row')}; --top 0 shows all."] if table.hidden else []
        )
        yield from (self._styled(line, 2) for line in self._wrapped(hidden + table.notes))

    def _grid(self, table: Table) -> Iterator[str]:
        keys = cells.worth_showing(table)
        prose = [key for key in keys if key in cells.PROSE_KEYS]
        keys = list(self._fitted(table, [key for key in keys if key not in prose]))
        table = cells.for_people(table, keys)
        fitted = self._fitted(table, keys)
        columns = [fitted[key] for key in cells.in_reading_order(table, list(fitted))]
        for key, column in fitted.items():
            if column.is_text:
                column.cells = _shortened(table, key, column.width)
        headings = [textwrap.wrap(column.heading, column.width) for column in columns]
        height = max(map(len, headings), default=0)
        for line in zip(*([""] * (height - len(h)) + h for h in headings), strict=True):
            yield self._styled(_row(columns, line), 1)
        yield self._styled("─" * (sum(c.width + _GAP for c in columns) - _GAP), 2)
        paragraphs = [table[key] for key in prose]
        for row, line in enumerate(zip(*(column.cells for column in columns), strict=True)):
            yield _row(columns, line)
            if texts := [str(texts[row]) for texts in paragraphs if texts[row]]:
                yield from self._wrapped(texts, "    ")

    def _fitted(self, table: Table, keys: list[str]) -> dict[str, _Column]:
        """Take columns in order of importance while they fit, then widen the text ones."""
        chosen: dict[str, _Column] = {}
        room = self.width + _GAP
        for key in keys:
            column = self._column(table, key, is_first=not any(c.is_text for c in chosen.values()))
            if column.least + _GAP <= room or not chosen:
                column.width = min(column.least, room - _GAP)
                chosen[key], room = column, room - column.width - _GAP
            elif not column.is_text:
                break
        while room > 0 and (cramped := [c for c in chosen.values() if c.width < c.most]):
            for column in cramped[:room]:
                column.width, room = column.width + 1, room - 1
        return chosen

    def _column(self, table: Table, key: str, is_first: bool) -> _Column:
        heading, is_text = cells.heading(key, self.unit), cells.is_text(table, key)
        values = _indented(table, key, cells.cells(table, key, self.unit))
        most = max(map(width_of, [*values, *heading.split()]))
        # Headings get two lines at most.
        most = next(w for w in range(most, most + 80) if len(textwrap.wrap(heading, w)) <= 2)
        least = _LEAST_NAME_WIDTH if is_first or key == "name" else _LEAST_TEXT_WIDTH
        least += 10 * (isinstance(table, TreeTable) and key == "name")
        return _Column(heading, values, is_text, min(least, most) if is_text else most, most)


def _indents(table: Table, key: str) -> list[str]:
    if not isinstance(table, TreeTable) or key != "name":
        return [""] * len(table)
    return [
        " " * depth if depth <= _MAX_INDENT else f"{depth:>{_MAX_INDENT - 1}} "
        for depth in table["depth"]
    ]


def _indented(table: Table, key: str, values: list[str]) -> list[str]:
    return [indent + value for indent, value in zip(_indents(table, key), values, strict=True)]


def _shortened(table: Table, key: str, width: int) -> list[str]:
    indents, values = _indents(table, key), cells.cells(table, key)
    shown = list(values)
    for indent in set(indents):
        rows = [row for row, other in enumerate(indents) if other == indent]
        names = shorten([values[row] for row in rows], max(width - len(indent), 4))
        for row, name in zip(rows, names, strict=True):
            shown[row] = indent + name
    return shown


def _row(columns: list[_Column], values: tuple[str, ...]) -> str:
    padded = (
        value + padding if column.is_text else padding + value
        for column, value in zip(columns, values, strict=True)
        for padding in [" " * (column.width - width_of(value))]
    )
    return (" " * _GAP).join(padded).rstrip()
