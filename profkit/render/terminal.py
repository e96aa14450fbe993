"""Tables that fit the terminal: the most important columns that have room, and short names.

rich's tables take 20 times as long for 10,000 rows, and do not choose columns by importance.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from profkit.enrich.names import clip, shorten, width_of
from profkit.model.table import Report, Table, TreeTable, Trend
from profkit.model.timeline import Sketch
from profkit.model.units import counted
from profkit.render import cells, sketch
from profkit.render.bars import bars, sparkline

_BOLD, _DIM, _CYAN = 1, 2, 36
_GAP = 2  # Two spaces keep columns apart, although their cells hold single spaces.
_LEAST_WIDTH = 40  # A narrower terminal gets wrapped lines, since no table would fit it.
# A column of text is left out before it gets narrower than this, because its cells could no longer
# be told apart. A name needs more, and more again beside a bar, in a tree, or if it is from C++.
_LEAST_TEXT_WIDTH, _LEAST_NAME_WIDTH, _WIDE_NAME_WIDTH, _CPP_NAME_WIDTH = 16, 26, 36, 38
_SHORTEST_NAME = 4  # However deep the indent, some letters and an ellipsis remain.
_LONG_NAME = 72  # A name that is longer than this is taken to be from C++.
_BAR, _BAR_WIDTH = "", 8  # Eight characters show 64 lengths, and take no more room than a time.
_KEYS_BEFORE_BAR = 5  # Where room is short, this many columns matter more than the bar.
_SPARKLINE_WIDTH = 40  # With its label and its extent, it fits 80 columns.
_MAX_UPRIGHT_ROWS = 2  # With more rows, the values of an upright table would be cut short.
_MAX_INDENT = 12  # A deeper row shows its depth as a number, which leaves room for its name.


@dataclass
class _Column:
    heading: str
    cells: list[str]
    is_text: bool
    least: int  # It cannot do with less width than this.
    most: int  # This width shows everything.
    width: int = 0


class Terminal:
    def __init__(
        self, width: int, unit: str | None = None, color: bool = False, all_rows: str = "--top 0"
    ) -> None:
        self.width, self.unit, self.color = max(width, _LEAST_WIDTH), unit, color
        self.all_rows = all_rows

    def lines(self, report: Report) -> Iterator[str]:
        blocks = [self._wrapped(report.headline) + self._trends(report.trends)]
        for table in report.tables:
            blocks.append(list(self._table(table)) if len(table) or table.notes else [])
            if report.sketch and table.name == "findings":
                blocks.append(self._sketch(report.sketch))
        blocks.append([self._styled(line, _DIM) for line in self._wrapped([report.hint])])
        for position, block in enumerate(filter(None, blocks)):
            if position:
                yield ""
            yield from block

    def _styled(self, text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.color else text

    def _wrapped(self, paragraphs: list[str], indent: str = "") -> list[str]:
        wrapper = textwrap.TextWrapper(self.width, indent, indent, break_on_hyphens=False)
        return [line for text in paragraphs for line in wrapper.wrap(cells.printable(text))]

    def _trends(self, trends: Sequence[Trend]) -> list[str]:
        labels = [
            clip(cells.printable(cells.label(trend.key)), _LEAST_TEXT_WIDTH) for trend in trends
        ]
        margin = max(map(len, labels), default=0)
        lines = []
        for label, (key, values) in zip(labels, trends, strict=True):
            show = cells.formatter(key, None)
            extent = f"up to {show(values.max())}"
            width = min(self.width - margin - len(extent) - 2 * _GAP, _SPARKLINE_WIDTH)
            line = self._styled(sparkline(values, max(width, 1)), _CYAN)
            lines.append((" " * _GAP).join([label.ljust(margin), line, extent]))
        return lines

    def _sketch(self, step: Sketch) -> list[str]:
        drawn = list(sketch.lines(step, self.width))
        legend = self._wrapped([sketch.legend(step, "".join(drawn))])
        heading = [self._styled(line, _BOLD) for line in self._wrapped([sketch.title(step)])]
        return [*heading, *drawn, *(self._styled(line, _DIM) for line in legend)]

    def _table(self, table: Table) -> Iterator[str]:
        table = table.top(table.limit)
        by = f" (by {cells.heading(table.sorted_by)})" if table.sorted_by and len(table) > 1 else ""
        yield self._styled(cells.printable(table.title), _BOLD) + self._styled(by, _DIM)
        if table.upright and 0 < len(table) <= _MAX_UPRIGHT_ROWS:
            yield from self._upright(table)
        elif len(table):
            yield from self._grid(table)
        yield from self._trends(table.trends)
        hidden = (
            [f"{counted(table.hidden, 'more row')}; {self.all_rows} shows all."]
            if table.hidden
            else []
        )
        yield from (self._styled(line, _DIM) for line in self._wrapped(hidden + table.notes))

    def _upright(self, table: Table) -> Iterator[str]:
        keys = cells.worth_showing(replace(table, shown=()))
        headings = [cells.heading(key, self.unit) for key in keys]
        margin = max(map(len, headings))
        room = (self.width - margin) // len(table) - _GAP
        rows = [[clip(c, room) for c in cells.cells(table, key, self.unit)] for key in keys]
        width = max(width_of(cell) for row in rows for cell in row)
        columns = [
            _Column("", [], not n, 0, 0, width if n else margin) for n in range(len(table) + 1)
        ]
        yield from (_row(columns, (h, *row)) for h, row in zip(headings, rows, strict=True))

    def _grid(self, table: Table) -> Iterator[str]:
        keys = cells.worth_showing(table)
        prose = [key for key in keys if key in cells.PROSE_KEYS]
        keys = [key for key in keys if key not in prose]
        if table.bar in keys and len(table) > 1:
            keys.insert(max(keys.index(table.bar) + 1, _KEYS_BEFORE_BAR), _BAR)
        keys = list(self._fitted(table, keys))
        table = cells.for_people(table, [key for key in keys if key != _BAR])
        fitted = self._fitted(table, keys)
        bar = fitted.pop(_BAR, None)
        order = cells.in_reading_order(table, list(fitted))
        columns = [fitted[key] for key in order]
        if bar and table.bar:
            columns.insert(order.index(table.bar) + 1, bar)
        for key, column in fitted.items():
            if column.is_text:
                column.cells = _shortened(table, key, column.width)
        headings = [textwrap.wrap(column.heading, column.width) for column in columns]
        height = max(map(len, headings), default=0)
        for line in zip(*([""] * (height - len(h)) + h for h in headings), strict=True):
            yield self._styled(_row(columns, line), _BOLD)
        yield self._styled("─" * (sum(c.width + _GAP for c in columns) - _GAP), _DIM)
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
        if sum(max(len(c.heading) - c.width, 0) for c in chosen.values()) <= room:
            for column in chosen.values():  # One line of headings reads best.
                column.width = max(column.width, len(column.heading))
        return chosen

    def _column(self, table: Table, key: str, is_first: bool) -> _Column:
        if key == _BAR and table.bar:
            return _Column("", bars(table[table.bar], _BAR_WIDTH), True, _BAR_WIDTH, _BAR_WIDTH)
        heading, is_text = cells.heading(key, self.unit), cells.is_text(table, key)
        values = _indented(table, key, cells.cells(table, key, self.unit))
        most = max(map(width_of, [*values, *heading.split()]))
        # Headings get two lines at most.
        most = next(w for w in count(most) if len(textwrap.wrap(heading, w)) <= 2)
        is_main = is_first or key in ("name", *cells.READ_FROM_THE_START)
        least = _LEAST_NAME_WIDTH if is_main else _LEAST_TEXT_WIDTH
        if key == "name" and not any(cells.is_text(table, k) for k in table.shown[1:2]):
            if most > _LONG_NAME:
                least = _CPP_NAME_WIDTH
            elif isinstance(table, TreeTable) or table.bar:
                least = _WIDE_NAME_WIDTH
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
    if key in cells.READ_FROM_THE_START:
        return [clip(value, width, tail=0) for value in values]
    shown = list(values)
    for indent in set(indents):
        rows = [row for row, other in enumerate(indents) if other == indent]
        names = shorten([values[row] for row in rows], max(width - len(indent), _SHORTEST_NAME))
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
