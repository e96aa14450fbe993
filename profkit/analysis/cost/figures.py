"""Medians and spreads over runs."""

import numpy as np

from profkit.analysis.cost.meter import Columns
from profkit.model.arrays import MISSING, Ints, Mask, append, sorted_by_group
from profkit.model.groups import percent
from profkit.model.table import measured


class OverRuns:
    """Samples in `count` groups. Group -1 and values that were not measured are left out."""

    def __init__(self, group: Ints, count: int) -> None:
        self._group, self._count = group, count

    def sizes(self, values: Ints) -> Ints:
        known = (self._group >= 0) & (values != MISSING)
        return np.bincount(self._group[known], minlength=self._count)

    def extremes_and_median(self, values: Ints, where: Mask | bool = True) -> list[Ints]:
        known = (self._group >= 0) & (values != MISSING) & where
        if not known.any():
            return [np.full(self._count, MISSING)] * 3
        group = self._group[known]
        sizes = np.bincount(group, minlength=self._count)
        ordered = append(sorted_by_group(group, values[known]), 0)
        first = np.cumsum(sizes) - sizes
        low, high = ordered[first + (sizes - 1) // 2], ordered[first + sizes // 2]
        found = ordered[first], ordered[first + sizes - 1], low + (high - low) // 2
        return [measured(column, sizes > 0) for column in found]

    def median(self, values: Ints, where: Mask | bool = True) -> Ints:
        return self.extremes_and_median(values, where)[2]

    def medians(self, columns: Columns, *keys: str) -> Columns:
        return {key: self.median(columns[key]) for key in keys}

    def spread(self, key: str, values: Ints, is_first: Mask) -> Columns:
        """The median under `key`, and how the runs lie around it."""
        least, most, median = self.extremes_and_median(values)
        known = (self._group >= 0) & (values != MISSING)
        off = np.full(len(values), MISSING)
        off[known] = np.abs(values[known] - median[self._group[known]])
        return {
            key: median,
            "spread_pct": percent(measured(self.median(off), self.sizes(values) > 1), median),
            "first_ns": self.median(values, is_first),
            "warm_ns": self.median(values, ~is_first),
            "min_ns": least,
            "max_ns": most,
        }
