"""Rows that share keys, and the figures that every table gives for them."""

import numpy as np

from profkit.model.arrays import (
    MISSING,
    Array,
    Floats,
    Ints,
    Mask,
    lookup,
    pack,
    sorted_by_group,
    sum_by,
)

PERCENTILES = (50, 90, 99)
_FEW_KEYS = 2**16  # Counting this many possible keys is always quicker than sorting the rows.


class Groups:
    """Numbers the distinct combinations of keys, in the order of the keys."""

    def __init__(self, *keys: Ints) -> None:
        key = keys[0]
        for further in keys[1:]:
            key = pack(key, further)
        if len(key) and key.min() >= 0 and key.max() < max(len(key), _FEW_KEYS):
            self.of_row: Ints = (np.cumsum(np.bincount(key) > 0, dtype=np.int32) - 1).take(key)
        else:
            self.of_row = np.unique(key, return_inverse=True)[1]
        self.sizes: Ints = np.bincount(self.of_row)
        self.example: Ints = np.zeros(len(self.sizes), np.int64)
        """One row of each group."""
        self.example[self.of_row] = np.arange(len(key))

    def __len__(self) -> int:
        return len(self.sizes)

    def sum(self, values: Array, where: Mask | None = None) -> Ints:
        return sum_by(
            self.of_row if where is None else np.where(where, self.of_row, -1), values, len(self)
        )

    def max(self, values: Ints) -> Ints:
        largest = np.full(len(self), MISSING)
        np.maximum.at(largest, self.of_row, values)
        return largest

    def distinct(self, values: Ints) -> Ints:
        """How many different values each group has."""
        return np.bincount(self.of_row[Groups(self.of_row, values).example], minlength=len(self))

    def mean(self, values: Floats, weights: Array) -> Floats:
        """The weighted mean of the values that are known."""
        known = np.isfinite(values)
        sums = [
            np.bincount(self.of_row[known], terms[known], len(self))
            for terms in (np.where(known, values, 0) * weights, weights)
        ]
        return ratio(*sums)

    def spread(self, prefix: str, values: Ints, known: Mask | None = None) -> dict[str, Array]:
        """The mean, extremes and percentiles of each group's known times, none of them negative."""
        group = self.of_row
        if known is not None and not known.all():
            group, values = group[known], values[known]
        sizes = self.sizes if group is self.of_row else np.bincount(group, minlength=len(self))
        last, kept = np.maximum(sizes - 1, 0), sizes
        # Most operators launch nothing, so their zeros are not sorted.
        if 2 * np.count_nonzero(values) < len(values):
            group, values = group[values > 0], values[values > 0]
            kept = np.bincount(group, minlength=len(self))
        ordered, zeros = sorted_by_group(group, values), sizes - kept
        first = np.cumsum(kept) - sizes

        def nth(position: Ints) -> Ints:
            return lookup(
                ordered, np.where((position < zeros) | (kept == 0), -1, first + position), 0
            )

        def quantile(percent: int) -> Ints:
            below, part = np.divmod(last * percent, 100)
            low, high = nth(below), nth(np.minimum(below + 1, last))
            between: Ints = low + np.rint((high - low) * (part / 100)).astype(np.int64)
            return between

        columns = {
            "mean": (sum_by(group, values, len(self)) + sizes // 2) // np.maximum(sizes, 1),
            "min": quantile(0),
            "max": quantile(100),
            **{f"p{percent}": quantile(percent) for percent in PERCENTILES},
        }
        return {f"{prefix}{key}_ns": np.where(sizes, c, MISSING) for key, c in columns.items()}


def ratio(part: Array, whole: Array | int) -> Floats:
    """NaN where either is not measured, or the whole is nothing."""
    known = (np.asarray(whole) > 0) & (part != MISSING)
    quotient: Floats = np.divide(part, whole, out=np.full(len(part), np.nan), where=known)
    return quotient


def percent(part: Array, whole: Array | int | None = None) -> Floats:
    """Each part's share of `whole`, by default of their own sum."""
    return 100 * ratio(part, int(part[part != MISSING].sum()) if whole is None else whole)
