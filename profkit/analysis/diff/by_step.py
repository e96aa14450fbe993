"""Groups of calls from step to step: whether they come in a cycle, and what a typical step has."""

import numpy as np

from profkit.model.arrays import Array, Floats, Ints, Mask, append, run_starts, sorted_by_group
from profkit.model.groups import Groups


class ByStep:
    """Each group's calls in cells: one for each step in which it ran.

    In `odd` steps at each extreme, the number of calls may be unlike the rest. A group may have
    only the cycle that `allowed` gives it.
    """

    def __init__(
        self, groups: Groups, step: Ints, steps: int, odd: int, allowed: Ints | None = None
    ) -> None:
        self.cells, self.steps = Groups(groups.of_row, step), steps
        self.group, self.step = groups.of_row[self.cells.example], step[self.cells.example]
        self.seen = np.bincount(self.group)
        counts, last = sorted_by_group(self.group, self.cells.sizes), np.cumsum(self.seen) - 1

        def calls_at(rank: int) -> Ints:
            below = steps - 1 - rank  # the steps without a call come first
            return np.where(below < self.seen, counts[np.maximum(last - below, 0)], 0)

        self.fewest, self.highest = calls_at(odd), counts[last]
        is_extra = self.cells.sizes > self.fewest[self.group]
        cycle = self._cycles(is_extra)
        if allowed is not None:
            cycle[cycle != allowed] = 0
        self.most = np.where(cycle, self.highest, calls_at(steps - 1 - odd))
        self.period: Ints = np.where(cycle, cycle, (self.fewest == self.most) & (self.most > 0))
        """1 where every step makes the same number of calls, and 0 where there is no pattern."""
        self.is_due: Mask = is_extra & (cycle[self.group] > 0)
        """The cells that a cycle adds calls to."""

    def _cycles(self, is_extra: Mask) -> Ints:
        """n for a group that makes the same extra calls in every nth step, twice or more."""
        group, step = self.group[is_extra], self.step[is_extra]
        is_first = run_starts(group)
        is_last, gap = np.roll(is_first, -1), np.diff(step, append=0)
        cycle = np.zeros(len(self.seen), np.int64)
        cycle[group[is_first]] = np.where(is_last, 0, gap)[is_first]
        due = cycle[group]
        wrong = np.where(is_last, self.steps - step > due, gap != due)
        wrong |= (is_first & (step >= due)) | (self.cells.sizes[is_extra] != self.highest[group])
        cycle[group[wrong]] = 0
        # The first and the last step alone make no cycle.
        return np.where((cycle > 1) & (cycle < self.steps - 1), cycle, 0)

    def typical(self, of_cell: Ints, quantile: float = 0.5) -> Floats:
        """For one step. The steps in which a cycle is due are a kind of their own."""
        due = 1 / np.where(self.period > 1, self.period, np.inf)
        usual = np.where(self.period > 1, self.fewest > 0, self.seen / self.steps)
        usual = np.where(self.fewest > 0, 1 - due, usual)
        figures = (
            self._quantile(of_cell, cells, quantile) for cells in (self.is_due, ~self.is_due)
        )
        typical: Floats = due * next(figures) + usual * next(figures)
        return typical

    def _quantile(self, of_cell: Ints, cells: Mask, quantile: float) -> Array:
        count = np.bincount(self.group[cells], minlength=len(self.seen))
        ordered = append(sorted_by_group(self.group[cells], of_cell[cells]), 0)
        position = np.where(count, np.cumsum(count) - count + quantile * (count - 1), -1)
        low, high = (ordered[side(position).astype(int)] for side in (np.floor, np.ceil))
        between: Array = low + (high - low) // 2
        return between
