"""Bring the runs of one side to the speed of its quickest, since a slow spell slows all work."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from profkit.analysis.diff.timing import LEAST_WITNESSES, NOTICEABLE_SHARE
from profkit.model.run import Run, Work

_TIMES = ("ns", "low_ns", "mean_ns")


def levelled(runs: Sequence[Run]) -> Sequence[Run]:
    """Only the host's work is scaled, and the steps' own times stay as they were."""
    by_name = defaultdict(list)
    for run in runs:
        for work in run.work:
            by_name[work.name, work.kind, work.owner].append(work)
    shared = [each for each in by_name.values() if len(each) == len(runs) and not each[0].on_device]
    least = max(NOTICEABLE_SHARE * min(run.step_ns for run in runs), 1)
    rates = [
        list(map(_rate, each))
        for each in shared
        if each[0].kind == "operator" and min(work.ns for work in each) >= least
    ]
    if len(runs) == 1 or len(rates) < LEAST_WITNESSES:
        return runs
    relative = ([rate / median(each) for rate in each] for each in rates)
    slowness = [median(of_run) for of_run in zip(*relative, strict=True)]
    scales = [min(slowness) / one for one in slowness]
    scaled = {
        id(work): _scaled(work, scale)
        for each in shared
        if _agree_better([work.ns for work in each], scales)
        for work, scale in zip(each, scales, strict=True)
    }
    return [replace(run, work=[scaled.get(id(work), work) for work in run.work]) for run in runs]


def _rate(work: Work) -> float:
    """Time for a unit of work, so that a run is not slow for having drawn larger inputs."""
    return work.ns / max(median(work.sizes or [1]) if work.period == 1 else 1, 1)


def _agree_better(times: list[int], scales: list[float]) -> bool:
    """A wait takes as long in a slow spell as outside it."""
    scaled = [time * scale for time, scale in zip(times, scales, strict=True)]
    return max(scaled) * min(times) < max(times) * min(scaled)


def _scaled(work: Work, scale: float) -> Work:
    lines = [replace(line, ns=round(line.ns * scale)) for line in work.lines]
    return replace(work, lines=lines, **{key: round(getattr(work, key) * scale) for key in _TIMES})
