"""Tell more work from the luck of the draw, where the inputs vary from step to step.

Each step of the new side is paired with the step at the same place in the base. With one seed the
pairs differ by exactly the change, and with other seeds they are still a fair sample.
"""

import math
from statistics import fmean, median

from profkit.analysis.diff.match import Pair, Side
from profkit.analysis.diff.significance import p_of_differences, squares
from profkit.model.run import MOST_SIZES

_ALPHA = 1e-4  # The names of a model all follow the same inputs, so they are about one test.
_ALPHA_IF_FIXED = 0.01  # If only one side varies, as with padding, luck is all but ruled out.
_LEAST_STEPS = 4  # Fewer can differ by the same ratio by chance.
_LEAST_TIMES = 2  # in a run. Calls that come once may have found only one side recording.
_SAME = 0.01  # Sizes that differ by less than this share are the same.
_RUNS_DIFFER = 4  # times the variance that the steps explain

Sizes = dict[int, float]
"""Of one run, by the step's place in the recording."""


def growth(pair: Pair, explained: float = 0) -> float | None:
    """How many times as much work the new side does, less what is explained, if beyond luck."""
    if not pair.base.most or not pair.new.most or (not explained and _drew_alike(pair)):
        return None
    if not (rows := _log_ratios(pair, explained)) or len(rows[0]) < _LEAST_STEPS:
        return None
    by_run, by_step = list(map(fmean, rows)), list(map(fmean, zip(*rows, strict=True)))
    within = sum(map(squares, rows)) / (len(rows) * (len(by_step) - 1))
    if len(rows) > 1 and squares(by_run) / (len(rows) - 1) > _RUNS_DIFFER * within / len(by_step):
        samples = by_run  # Each run drew something for all its steps, such as a prompt.
    elif min(len(_distinct(side)) for side in (pair.base, pair.new)) > 1:
        samples = [ratio for row in rows for ratio in row]
    else:
        samples = by_step
    alpha = _ALPHA_IF_FIXED if _is_fixed(pair.base) != _is_fixed(pair.new) else _ALPHA
    is_proven = abs(median(samples)) > _SAME and p_of_differences(samples) < alpha
    return math.exp(fmean(samples)) if is_proven else None


def irregular_share(pair: Pair) -> float:
    """The share of the new side's work that is in calls which only some of its steps make.

    It is 0 unless the base never varies, and had the time to show them if they were its own too.
    """
    base, new = pair.base, pair.new
    if new.fewest < base.most or min(new.each("most")) <= base.most:
        return 0
    if not _is_fixed(base) or not (runs := _sizes(new)):
        return 0
    usual, steps = mean_size(base), min(run.steps for run in (*base.of, *new.of))
    rates = (fmean(size > usual * (1 + _SAME) for size in run.values()) for run in runs)
    return max(1 - usual / mean_size(new), 0) if round(min(rates) * steps) >= _LEAST_TIMES else 0


def are_same(pair: Pair) -> bool:
    """Whether both sides drew the same work in every step."""
    rows = _log_ratios(pair, 0) if pair.base.is_regular and pair.new.is_regular else []
    return bool(rows) and all(abs(r) <= _SAME for row in rows for r in row)


def allowance(pair: Pair, is_slower: bool) -> float:
    """The ratio of times that other draws alone could explain."""
    sides = [_sizes(side) for side in (pair.base, pair.new)]
    if not all(sides):
        return 1
    ratios = [1.0]
    for average in (fmean, median):
        before, after = (median(average(run.values()) for run in side) + 1 for side in sides)
        ratios.append(after / before if is_slower else before / after)
    return max(ratios)


def mean_size(side: Side) -> float:
    return fmean(fmean(work.sizes) if work and work.sizes else 0 for work in side.runs)


def _drew_alike(pair: Pair) -> bool:
    """Whether all runs have the very same sizes at the same places, as most names do."""
    drawn = [
        (work and work.sizes, run.pace and run.pace.first)
        for side in (pair.base, pair.new)
        for work, run in zip(side.runs, side.of, strict=True)
    ]
    return drawn.count(drawn[0]) == len(drawn)


def _is_fixed(side: Side) -> bool:
    sizes = [size for run in _sizes(side) for size in run.values()]
    return len(sizes) >= 2 * _LEAST_STEPS and len(set(sizes)) == 1


def _sizes(side: Side) -> list[Sizes]:
    """Empty if they are not known."""
    found = []
    for work, run in zip(side.runs, side.of, strict=True):
        if not run.pace or not side.with_shapes or (work and not work.sizes):
            return []
        sizes = work.sizes if work else [0]
        repeats = min(run.steps, MOST_SIZES) if len(sizes) == 1 else 1
        found.append(dict(enumerate(sizes * repeats, run.pace.first)))
    return found


def _distinct(side: Side) -> list[Sizes]:
    """Runs with the same seed are one sample."""
    found: list[Sizes] = []
    for run in _sizes(side):
        if not any(all(other.get(k, size) == size for k, size in run.items()) for other in found):
            found.append(run)
    return found


def _log_ratios(pair: Pair, explained: float) -> list[list[float]]:
    """For each pair of runs, and each place at which all the runs have a step."""
    base, new = _distinct(pair.base), _distinct(pair.new)
    if not base or not new or not pair.base.present or not pair.new.present:
        return []
    places = sorted(set.intersection(*map(set, base + new)))
    base, new = (
        base * (len(new) if len(base) == 1 else 1),
        new * (len(base) if len(new) == 1 else 1),
    )
    return [
        [math.log(max(after[k] - explained, 1) / max(before[k], 1)) for k in places]
        for before, after in zip(base, new, strict=False)
        if places
    ]
