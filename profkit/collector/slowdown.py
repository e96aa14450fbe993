"""What recording cost, from the steps that ran with no profiler."""

from collections.abc import Sequence

import numpy as np

from profkit.agent.schedule import LATER_STEPS
from profkit.collector.phases import phases_of
from profkit.collector.segments import Segment
from profkit.enrich.recorded import Slowdown
from profkit.enrich.typical import HABIT
from profkit.formats.journal.log import Log
from profkit.model.arrays import Ints, median
from profkit.model.kinds import Role

_IN_STEP_SHARE = 0.8  # a host whose steps are shorter than this share of its work's runs ahead


def measured(log: Log, kept: Ints, segments: Sequence[Segment], done: Ints) -> Slowdown | None:
    """`done` is when each step's work was.

    Outside the recording only the host's times are known, so it must keep pace with its work.
    """
    ends, phases = log.value[log.step_rows], phases_of(log)
    took, number = ends - phases.start, np.arange(len(ends))
    is_like = (number >= max(log.options.skip, 1)) & (phases.role != Role.PREFILL)
    is_outside = is_like.copy()
    for one in segments:  # saving takes place in the step in which one ends
        is_outside &= (ends < one.start) | (phases.start > one.end)
    inside, outside = kept[is_like[kept]], np.flatnonzero(is_outside)
    if min(len(inside), len(outside)) < HABIT:
        return None
    outside = outside[np.argsort(np.abs(outside - inside[-1]), kind="stable")[:LATER_STEPS]]
    recorded = median(took[inside])
    if recorded < _IN_STEP_SHARE * median(done[inside] - done[inside - 1]):
        return None
    return Slowdown(round(recorded), round(median(took[outside])), len(outside))
