"""By how much each rank held up the others, step by step.

All ranks of a job take as long over a step, so the one with the most work of its own is the one
that spends the least time stopped in collectives. A rank that comes late to one collective
because it waited in another was stopped as long as its peers, and so is not blamed.
"""

from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.model.arrays import MISSING, Floats, Ints, Mask


class Lateness(NamedTuple):
    excess: Floats  # by rank and step; negative for an early rank, NaN where it has no such step
    counted: Mask  # the calls that it comes from
    step_ns: float  # without steps, the time that all ranks recorded
    slack_ns: Floats  # by rank: how much less work of its own it has in a step than the busiest

    def of(self, position: int) -> Floats:
        known: Floats = self.excess[position][np.isfinite(self.excess[position])]
        return known

    def typical(self, position: int) -> float:
        return float(np.median(known)) if len(known := self.of(position)) else np.nan


def over_peers(values: Floats) -> Floats:
    """Each value less the median of the others in its column."""
    order = np.argsort(values, axis=0, kind="stable")
    place, ordered = np.argsort(order, axis=0), np.take_along_axis(values, order, 0)
    others = np.isfinite(values).sum(0) - 1
    middles = ((others - 1) // 2, others // 2)
    low, high = (
        np.take_along_axis(ordered, np.clip(n + (n >= place), 0, len(values) - 1), 0)
        for n in middles
    )
    return np.where(others > 0, values - (low + high) / 2, np.nan)


def lateness(job: AlignedRanks) -> Lateness:
    step, duration = _steps(job) if job.has_steps else _common_time(job)
    counted = step >= 0

    def by_step(values: Ints) -> Floats:
        cell = job.calls.rank[counted] * np.int64(duration.shape[1]) + step[counted]
        sums = np.bincount(cell, values[counted], duration.size).reshape(duration.shape)
        return np.where(np.isnan(duration), np.nan, sums)

    stopped = by_step(job.column("exposed"))
    came_after = by_step(job.collectives.max(job.wait)[job.collectives.of_row] - job.wait)
    # A rank whose collectives are missing from its trace is never stopped, but is not waited for.
    excess = np.minimum(over_peers(-stopped), over_peers(came_after))
    if job.has_steps:  # profilers start at different times, which is no work of the job's
        first = np.unique(np.isfinite(duration).argmax(1))
        excess[:, first] = np.minimum(excess, over_peers(duration - stopped))[:, first]
    own = np.nanmedian(duration - stopped, axis=1)
    return Lateness(excess, counted, float(np.nanmedian(duration)), own.max() - own)


def _steps(job: AlignedRanks) -> tuple[Ints, Floats]:
    """Each call's column, and how long each rank took over each step."""
    own = [d.step_numbers + c.step_shift for d, c in zip(job.digests, job.clocks, strict=True)]
    numbers = np.unique(np.concatenate(own))
    duration = np.zeros((len(own), len(numbers)))
    for row, one, mine in zip(duration, job.digests, own, strict=True):
        np.add.at(row, np.searchsorted(numbers, mine), np.maximum(one.end - one.start, 1))
    duration[duration == 0] = np.nan
    step = job.calls.step
    return np.where(step == MISSING, -1, np.searchsorted(numbers, step)), duration


def _common_time(job: AlignedRanks) -> tuple[Ints, Floats]:
    """One step, from when the last rank left its first collective to the first rank's last."""
    calls, count = job.calls, len(job.ranks)
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, calls.rank[job.matched], calls.end[job.matched])
    np.maximum.at(last, calls.rank[job.matched], calls.end[job.matched])
    takes_part = np.isfinite(first)
    low, high = first[takes_part].max(initial=-np.inf), last[takes_part].min(initial=np.inf)
    earliest_end = -job.collectives.max(-calls.end)[job.collectives.of_row]
    inside = (low < earliest_end) & (earliest_end <= high)
    length = high - low if takes_part.any() else 0
    return np.where(inside, 0, -1), np.full((count, 1), max(length, 1.0))
