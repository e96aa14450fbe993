"""The data from which series.js and icicle.js draw. An empty drawing has nothing to show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from profkit.enrich.names import shorten
from profkit.model.arrays import Array, run_starts
from profkit.model.table import Table, is_missing
from profkit.model.units import SIZE_UNITS, TIME_UNITS
from profkit.render import cells
from profkit.render.html.text import public

Drawing = dict[str, Any]
Colors = dict[str, str]
"""For each column that is drawn, a colour that page.css defines."""

MAX_COLUMNS = 600  # More columns would be thinner than two pixels.
MAX_BARS = 12  # More bars with a label each would make a chart taller than a screen.
_LABEL_WIDTH = 44  # A longer label would leave too little room for its bar.


class Pen(NamedTuple):
    """Writes values as the tables do, with names no longer than `width`."""

    unit: str | None
    width: int

    def stacks(self, table: Table, x: str, parts: Colors, *more: str) -> Drawing:
        """A stack of `parts` for each number in `x`. A few are drawn as bars, many as columns."""
        if len(table) > MAX_BARS:
            return self.columns(table, x, parts, *more)
        labels = [f"{cells.heading(x)} {text}" for text in self._texts(table, x)]
        if "counted" in table.columns:
            pairs = zip(labels, table["counted"], strict=True)
            labels = [label + ", left out" * (not is_counted) for label, is_counted in pairs]
        return self.bars(table, labels, parts, x, *more)

    def bars(self, table: Table, labels: list[str], parts: Colors, *tips: str) -> Drawing:
        """Each bar ends in the value of the second of `tips`."""
        drawing = self._series("bars", table, parts, tips)
        return drawing and drawing | {"labels": labels}

    def columns(self, table: Table, x: str, parts: Colors, *more: str) -> Drawing:
        """If there are too many rows, neighbours are grouped and the highest of each is drawn."""
        each = -(-len(table) // MAX_COLUMNS)
        group, keep = np.arange(len(table)) // each, np.zeros(len(table), bool)
        height = np.sum([numbers(table, key) for key in parts], axis=0)
        keep[np.lexsort((-height, group))[run_starts(group)]] = True
        table = table.where(keep)
        drawing = self._series("columns", table, parts, [x, *more])
        across = cells.heading(x) + f" (the highest of every {each:,})" * (each > 1)
        return drawing and drawing | {"labels": self._texts(table, x), "across": across}

    def curve(self, table: Table, lines: Colors, last_ns: int, *tips: str) -> Drawing:
        """Levels over `time_ns`, which ends at `last_ns`, with the first line's peak marked."""
        first, time = next(iter(lines)), table.columns["time_ns"]
        drawing = self._series("curve", table, lines, tips)
        unit, size = self._axis("time_ns", last_ns)
        if is_missing(time).any():  # The events are then only known to be in order.
            time, unit, size = table.columns["index"], "", 1
        peak = int(table.columns[first].argmax())
        return drawing and drawing | {"time": _scaled(time, size), "timeUnit": unit, "peak": peak}

    def icicle(self, tree: Table, key: str, groups: Array, *more: str) -> Drawing:
        """`groups` has each row's entry in the legend and its colour."""
        tree = replace(tree, columns={**tree.columns, "group": groups})
        tree = tree.where(numbers(tree, key) > 0).sort(key)
        if not len(tree):
            return {}
        whole = tree.columns[key][tree.columns["depth"] == 0].sum()
        tree.columns["of_all_pct"] = 100 * (tree.columns[key] / whole)
        legend = list(dict.fromkeys(tree["group"]))
        return {
            "kind": "icicle",
            "total": self._texts(Table.of_rows("", "", [key], [{key: whole}]), key)[0],
            "depth": tree["depth"],
            "size": tree[key],
            "labels": self.labels(tree, "name"),
            "legend": legend,
            "group": [legend.index(group) for group in tree["group"]],
            "tips": self._tips(tree, ["name", key, "of_all_pct", *more]),
        }

    def points(
        self,
        table: Table,
        x: tuple[str, str],
        y: tuple[str, str],
        roofs: Sequence[tuple[str, float, float]],
        weight: str,
        tips: Sequence[str],
    ) -> Drawing:
        """An axis is a key and its label. A roof is a label, a level, and the slope up to it."""
        if not len(table):
            return {}
        return {
            "kind": "points",
            "x": _scaled(table.columns[x[0]], 1),
            "y": _scaled(table.columns[y[0]], 1),
            "across": x[1],
            "up": y[1],
            "share": _scaled(table.columns[weight], table.columns[weight].max()),
            "category": table["category"],
            "row": table["row"],
            "roofs": roofs,
            "leftOut": table.hidden,
            "labels": self.labels(table, "name"),
            "tips": self._tips(table, tips),
        }

    def labels(self, table: Table, key: str) -> list[str]:
        return shorten(self._texts(table, key), min(self.width, _LABEL_WIDTH))

    def _series(self, kind: str, table: Table, parts: Colors, tips: Sequence[str]) -> Drawing:
        drawn = {key: values for key in parts if (values := numbers(table, key)).any()}
        if not drawn:
            return {}
        unit, size = self._axis(next(iter(drawn)), max(abs(v).max() for v in drawn.values()))
        return {
            "kind": kind,
            "unit": unit,
            "series": [(cells.heading(k), parts[k], _scaled(v, size)) for k, v in drawn.items()],
            "tips": self._tips(table, [*tips, *drawn]),
        }

    def _texts(self, table: Table, key: str) -> list[str]:
        """A table has a chosen unit in its heading, but a chart's values stand alone."""
        unit = f" {self.unit}".replace("us", "µs") if self.unit and key.endswith("_ns") else ""
        return [
            public(text, self.width) + unit * (text != cells.NOT_MEASURED)
            for text in cells.cells(table, key, self.unit)
        ]

    def _tips(self, table: Table, keys: Sequence[str]) -> list[tuple[str, list[str]]]:
        """The lines of each row's tooltip. The first is its title."""
        keys = [key for key in dict.fromkeys(keys) if key in table.columns]
        return [(cells.heading(key), self._texts(table, key)) for key in keys]

    def _axis(self, key: str, largest: float) -> tuple[str, int]:
        """A unit that suits the largest value, and its size."""
        units = SIZE_UNITS if key.endswith("_bytes") else TIME_UNITS
        fitting = [unit for unit, size in units.items() if size <= max(largest, 1)][-1]
        unit = self.unit if self.unit in units else fitting
        return unit.replace("us", "µs"), units[unit]


def numbers(table: Table, key: str) -> Array:
    """A column's values, with 0 for what was not measured, so that nothing is drawn there."""
    values = table.columns.get(key, np.zeros(len(table), np.int64))
    return np.where(is_missing(values), 0, values)


def _scaled(values: Array, size: int) -> list[float]:
    return [float(f"{value / size:.9g}") for value in values.tolist()]
