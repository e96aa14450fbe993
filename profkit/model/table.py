"""What an analysis returns and a renderer prints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from profkit.model import tree
from profkit.model.arrays import MISSING, Array, Ints, Mask, append, last_not_after, objects
from profkit.model.notices import Notices
from profkit.model.timeline import Evidence, Scene, Sketch
from profkit.model.verdict import Verdict

Row = dict[str, Any]

_ROWS_AT_A_TIME = 10_000  # A long table becomes Python objects in parts, to save memory.


def is_missing(values: Array) -> Mask:
    """Not measured is MISSING among integers, NaN among floats and None among objects."""
    if values.dtype.kind == "f":
        return ~np.isfinite(values)
    missing: Mask = values == (None if values.dtype == object else np.int64(MISSING))
    return missing


def measured(values: Ints, known: Mask | bool) -> Ints:
    """An integer column that is not measured wherever `known` is false."""
    return np.where(known, values, np.int64(MISSING))


def as_column(values: Sequence[Any]) -> Array:
    """A column from plain values, with None for not measured."""
    present = [value for value in values if value is not None]
    if any(isinstance(v, bool) or not isinstance(v, int | float | np.number) for v in present):
        return objects(values)
    if all(isinstance(value, int | np.integer) for value in present):
        return np.array([MISSING if value is None else value for value in values], np.int64)
    return np.array(values, np.float64)


class Trend(NamedTuple):
    """Values in time order, for a sparkline."""

    key: str  # names it, and gives the unit as a column's key does
    values: Array


@dataclass(eq=False, repr=False)
class Table:
    """Columns by JSON key. The key's suffix gives the unit: `_ns`, `_bytes`, `_pct` or `_gbps`."""

    name: str
    title: str
    columns: dict[str, Array]
    shown: Sequence[str] = ()
    """The keys worth a terminal's width, the most important first. Empty means all."""
    notes: list[str] = field(default_factory=list)
    """What a reader must know about these numbers, or why there are none."""
    remainders: int = 0
    """The last rows hold what belongs to no other row. They stay last, and are never hidden."""
    sorted_by: str | None = None
    hidden: int = 0
    """How many rows `top` took away."""
    limit: int | None = 20
    """How many rows people see unless they ask for more. The default fits one screen."""
    bar: str | None = None
    """The column that a terminal also draws as bars."""
    trends: Sequence[Trend] = ()
    upright: bool = False
    """With few rows and many columns, a terminal gives each column a line."""

    @classmethod
    def of_rows(
        cls, name: str, title: str, keys: Sequence[str], rows: Sequence[Row], **options: Any
    ) -> Self:
        """A small table from one dict a row. A key that a row lacks is not measured."""
        columns = {key: as_column([row.get(key) for row in rows]) for key in keys}
        return cls(name, title, columns, **options)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, key: str) -> list[Any]:
        """One column as plain values, with None for not measured."""
        values = self.columns[key]
        plain = values.astype(object)
        plain[is_missing(values)] = None
        return list(plain)

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), _ROWS_AT_A_TIME):
            part = self._take(slice(first, first + _ROWS_AT_A_TIME))
            for values in zip(*(part[key] for key in self.columns), strict=True):
                yield dict(zip(self.columns, values, strict=True))

    def __repr__(self) -> str:
        return f"<Table {self.name}: {len(self)} rows of {', '.join(self.columns)}>"

    def _take(self, rows: Ints | Mask | slice, **changes: Any) -> Self:
        return replace(self, columns={k: v[rows] for k, v in self.columns.items()}, **changes)

    def _with_body(self, rows: Ints, **changes: Any) -> Self:
        tail = np.arange(len(self) - self.remainders, len(self))
        return self._take(np.concatenate([rows, tail]), **changes)

    def with_remainder(self, *rows: Mapping[str, Any]) -> Self:
        columns = {}
        for key, values in self.columns.items():
            blank = {"f": np.nan, "O": None}.get(values.dtype.kind, np.int64(MISSING))
            added = [row.get(key, blank) for row in rows]
            columns[key] = append(values, np.array(added, np.asarray(blank).dtype))
        return replace(self, columns=columns, remainders=self.remainders + len(rows))

    def sort(self, key: str, *, descending: bool = True) -> Self:
        """Sort stably by one column. Rows that were not measured go last."""
        return self._with_body(self._order(key, descending), sorted_by=key)

    def ranked(self, *keys: str) -> Self:
        """Largest first by each key in turn, then by name, whatever order the file had."""
        table = self.sort("name", descending=False)
        for key in reversed(keys):
            table = table.sort(key)
        return table

    def _order(self, key: str, descending: bool) -> Ints:
        values = self.columns[key][: len(self) - self.remainders]
        missing = is_missing(values)
        if values.dtype == object:
            values = np.unique(objects(map(str, values)), return_inverse=True)[1]
        values = np.where(missing, 0, values)
        return np.lexsort((-values if descending else values, missing))

    def where(self, keep: Mask) -> Self:
        return self._take(keep, remainders=int(keep[len(self) - self.remainders :].sum()))

    def top(self, count: int | None) -> Self:
        body = len(self) - self.remainders
        if count is None or count >= body:
            return self
        rows = self._top_rows(count)
        return self._with_body(rows, hidden=self.hidden + body - len(rows))

    def _top_rows(self, count: int) -> Ints:
        return np.arange(count)


class TreeTable(Table):
    """Rows in pre-order with a `depth` column. Sorting and cutting keep it a tree."""

    @property
    def parents(self) -> Ints:
        depth, rows = self.columns["depth"], np.arange(len(self))
        return last_not_after(depth, rows, depth - 1, rows)

    def _order(self, key: str, descending: bool) -> Ints:
        order = super()._order(key, descending)
        position = append(np.argsort(order), -1)
        return order[tree.preorder(position[self.parents[order]])]

    def _with_ancestors(self, keep: Mask) -> Mask:
        rows = np.flatnonzero(keep)
        return tree.holds(tree.subtree_stops(self.parents), rows)

    def where(self, keep: Mask) -> Self:
        return super().where(self._with_ancestors(keep))

    def _top_rows(self, count: int) -> Ints:
        keep = np.zeros(len(self), bool)
        if self.sorted_by and self.sorted_by != "name":
            keep[super()._order(self.sorted_by, descending=True)[:count]] = True
        else:
            keep[:count] = True
        return np.flatnonzero(self._with_ancestors(keep))[:count]


@dataclass
class Report:
    """All that one command has to say."""

    tables: list[Table]
    headline: list[str] = field(default_factory=list)
    warnings: Notices = field(default_factory=Notices)
    trends: Sequence[Trend] = ()
    hint: str = ""
    """What to try next, for a terminal."""
    figures: list[Table] = field(default_factory=list)
    """What only a page draws, such as a flame graph."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    """For each finding's cause, where a timeline shows it."""
    critical_path: Evidence = Evidence()
    """What the replayed steps waited for."""
    timeline: list[Scene] = field(default_factory=list)
    """The steps that a page draws."""
    sketch: Sketch | None = None
    """The step that a terminal draws."""
    verdict: Verdict | None = None
    """What a comparison concludes. The first line of the headline says it in words."""
    is_summary: bool = False
    """Whether this is the default report on one trace, which a page rounds out with findings."""
    command: str = ""
    subject: str = ""
    """The files that the report is about, without their folders."""

    @property
    def table_names(self) -> set[str]:
        return {table.name for table in self.tables + self.figures}
