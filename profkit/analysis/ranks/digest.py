"""All that the analysis of a job needs of one rank. It grows with steps and collectives alone."""

from typing import NamedTuple

from profkit.analysis.ranks.activities import Activities, activities_of
from profkit.analysis.ranks.calls import Calls, calls_of
from profkit.enrich import device_time
from profkit.enrich.step_times import periods, step_times
from profkit.enrich.steps import steps_of
from profkit.model import intervals
from profkit.model.arrays import Ints
from profkit.model.kinds import Role
from profkit.model.trace import Trace


class Digest(NamedTuple):
    origin: int  # the time on the rank's own clock that all its other times count from
    group_count: int | None
    step_numbers: Ints
    start: Ints  # of each step's time. A trace with no steps counts as one
    end: Ints
    compute_ns: int  # in those times
    has_collectives: bool  # also if their times were not recorded
    calls: Calls
    activities: Activities
    phase: str | None  # of a server's steps. Those of other phases are left out


def digest(trace: Trace) -> Digest:
    times = step_times(trace)
    times = times.take(times.steps.phase == times.steps.phase[times.counted][0])
    steps = times.steps if len(steps_of(trace)) else steps_of(trace)
    computed = intervals.covered_in_group(device_time.compute(trace.whole), periods(trace, times))
    return Digest(
        trace.origin,
        trace.info.group_count,
        steps.number,
        times.begin - trace.origin,
        times.done - trace.origin,
        int(computed.sum()),
        bool((trace.host.role == Role.COLLECTIVE).any()),
        calls_of(trace, steps),
        activities_of(trace, steps),
        times.phase,
    )
