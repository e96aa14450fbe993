"""Which ranks the others wait for, by more than chance or a busy host would bring about."""

import math
from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.differences import FAR_MORE, Difference, causes, differences, total
from profkit.analysis.ranks.lateness import Lateness
from profkit.enrich.typical import HABIT
from profkit.model.arrays import Floats, append

# Shares of a step. The host's scheduler can favour one process for seconds on end, so the less
# there is to confirm a rank's lateness, the larger it must be.
_SMALL, _CLEAR, _LARGE = 0.03, 0.05, 0.2
_STEPS_WITHOUT_CAUSE = 8  # on a host, the scheduler can keep one rank late for fewer than these
_ERRORS_ON_DEVICE, _ERRORS_ON_HOST = 4, 15  # standard errors, where no cause is found
_CHANCE = 0.05  # of blaming any rank of a balanced job
_NEARLY_ALL = 0.7  # of the lateness, which one cause must explain when there is no spread to go by
_WORTH_LISTING = 0.02  # of the lateness; smaller differences only lengthen the table
_MEDIAN_ERROR = 1.86  # a median's standard error, in median deviations of normal noise


class Straggler(NamedTuple):
    rank: int
    late_ns: float  # in a step
    error_ns: float  # the standard error of that
    late_steps: int
    steps: int
    last: int  # of its collectives, how many it came last to
    collectives: int
    differences: list[Difference]
    causes: list[Difference]

    @property
    def main_differences(self) -> list[Difference]:
        """The causes, then the other differences that are not tiny."""
        rest = [one for one in self.differences if one not in self.causes]
        if any(cause.is_device_work for cause in self.causes):  # the host only waits for it
            rest = [one for one in rest if one.is_device_work]
        return [
            *self.causes,
            *(one for one in rest if one.excess_ns >= _WORTH_LISTING * self.late_ns),
        ]

    @property
    def saving_ns(self) -> int:
        """The lateness that its causes explain, or as much of it as exceeds the noise."""
        least = self.late_ns - 2 * self.error_ns
        return round(min(self.late_ns, max(total(self.causes), least)))


def stragglers(job: AlignedRanks, late: Lateness) -> list[Straggler]:
    """The latest first."""
    counted = late.counted & job.needs_all
    size = job.collectives.sizes[job.collectives.of_row]
    last, calls, by_chance = (
        np.bincount(job.calls.rank[counted], weights[counted], len(job.ranks))
        for weights in (job.is_last, counted, 1 / size)
    )
    found = []
    for position, rank in enumerate(job.ranks):
        excess, amount = late.of(position), late.typical(position)
        is_steady = amount >= _SMALL * late.step_ns
        if is_steady:
            late_steps = int((excess > 0).sum())
            error = _MEDIAN_ERROR * float(np.median(abs(excess - amount))) / math.sqrt(len(excess))
        elif len(spikes := _spikes(late, position)):
            late_steps, amount, error = len(spikes), spikes.sum() / len(excess), 0
        else:
            continue
        more = differences(job, position, late.step_ns, is_steady)
        counts = late_steps, len(excess), int(last[position]), int(calls[position])
        one = Straggler(rank, amount, error, *counts, more, causes(more, amount, job.on_device))
        if not is_steady:
            is_sure = bool(one.causes)
        elif one.steps >= HABIT:
            is_sure = _is_habit(one, excess, late.step_ns, job.on_device)
        else:
            chance = _chance(one.last, one.collectives, by_chance[position]) * len(job.ranks)
            is_sure = _is_plain(one, chance < _CHANCE, late.step_ns, job.on_device)
        found += [one] * is_sure
    return sorted(found, key=lambda one: -one.saving_ns)


def _is_habit(one: Straggler, excess: Floats, step_ns: float, on_device: bool) -> bool:
    if total(one.causes) >= _SMALL * step_ns:
        return True
    least, errors = (_CLEAR, _ERRORS_ON_DEVICE) if on_device else (_LARGE, _ERRORS_ON_HOST)
    return bool(
        one.steps >= (HABIT if on_device else _STEPS_WITHOUT_CAUSE)
        and one.late_ns >= max(least * step_ns, errors * one.error_ns)
        and np.percentile(excess[1:], 10) >= one.late_ns / 2
    )


def _is_plain(one: Straggler, is_often_last: bool, step_ns: float, on_device: bool) -> bool:
    """With a step or two there is no spread to judge by, so the collectives must bear it out."""
    if on_device:
        has_cause = total(one.causes) >= one.late_ns / 2
        return one.late_ns >= _CLEAR * step_ns and (is_often_last or has_cause)
    # One stall is as likely the scheduler's, unless it comes with more work or outside all work.
    single = [
        cause
        for cause in one.causes[:1]
        if cause.has_more_calls or cause.has_larger_inputs or cause.activity.kind == "untraced"
    ]
    least = _CLEAR if is_often_last else _LARGE
    return total(single) >= _NEARLY_ALL * one.late_ns and one.late_ns >= least * step_ns


def _spikes(late: Lateness, position: int) -> Floats:
    """The steps in which a rank was far later than another ever was, if there are enough."""
    excess = late.of(position)
    spikes = excess[excess > _LARGE * late.step_ns]
    if len(spikes) >= HABIT:
        spikes = spikes[spikes > FAR_MORE * np.nanmax(np.delete(late.excess, position, 0))]
    is_habit = len(spikes) >= HABIT and spikes.sum() >= _SMALL * late.step_ns * len(excess)
    return spikes if is_habit else spikes[:0]


def _chance(hits: int, tries: int, expected: float) -> float:
    """The binomial chance of at least so many hits."""
    if hits <= expected:
        return 1
    rate, count = expected / tries, np.arange(hits, tries + 1)
    log_factorial = append(0, np.cumsum(np.log(np.arange(1, tries + 1))))
    ways = log_factorial[tries] - log_factorial[count] - log_factorial[tries - count]
    return float(np.exp(ways + count * math.log(rate) + (tries - count) * math.log1p(-rate)).sum())
