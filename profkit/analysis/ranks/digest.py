"""All that the analysis of a job needs of one rank. It grows with steps and collectives alone."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.activities import Activities, activities_of
from profkit.analysis.ranks.calls import Calls, calls_of, computing
from profkit.model import intervals
from profkit.model.arrays import Ints
from profkit.model.kinds import Role
from profkit.model.trace import Trace


class Digest(NamedTuple):
    origin: int  # the time on the rank's own clock that all its other times count from
    group_count: int | None
    step_numbers: Ints
    start: Ints  # of each step, or of the whole trace where it has none
    end: Ints
    compute_ns: int  # within those, and the device work that they launched
    has_collectives: bool  # also if their times were not recorded
    calls: Calls
    activities: Activities


def digest(trace: Trace) -> Digest:
    start, end = trace.host.start[trace.steps], trace.host.end[trace.steps]
    if not len(trace.steps):
        start, end = np.array(trace.span)[:, None]
    compute = computing(trace)
    return Digest(
        trace.origin,
        trace.info.group_count,
        trace.step_numbers,
        start - trace.origin,
        end - trace.origin,
        int(intervals.covered(compute, *np.array(trace.active)[:, None])[0]),
        bool((trace.host.role == Role.COLLECTIVE).any()),
        calls_of(trace, compute),
        activities_of(trace),
    )
