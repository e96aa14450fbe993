"""Which steps are worth drawing."""

import numpy as np

from profkit.enrich.step_times import StepTimes
from profkit.enrich.typical import Omission
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, median
from profkit.model.kinds import PHASES
from profkit.model.timeline import Evidence


def nearest_to_median(took: Ints, among: Mask, preferred: Mask | None = None) -> int:
    """The position of that step. It is one of the `preferred` steps if any of those may be."""
    middle = median(took[among])
    if preferred is not None and (among & preferred).any():
        among = among & preferred
    return int(np.where(among, np.abs(took - middle), np.inf).argmin())


def on_path(times: StepTimes, path: Evidence) -> Mask:
    """The steps whose critical path is known. A long trace is replayed only in part."""
    known = intervals.covered(intervals.join(path.host, path.device), times.begin, times.done)
    is_known: Mask = known > 0
    return is_known


def typical(times: StepTimes, path: Evidence) -> int:
    return nearest_to_median(times.step_ns, times.counted, on_path(times, path))


def worth_drawing(times: StepTimes, path: Evidence) -> dict[int, str]:
    """By position: the typical step, one of each other phase, the slowest, and a warm-up."""
    first, took = typical(times, path), times.step_ns
    chosen = {first: f"Typical {times.phase}" if times.phase else "Typical"}
    for phase in PHASES:
        if (own := (times.steps.phase == phase) & (times.omission == Omission.OTHER_PHASE)).any():
            chosen[nearest_to_median(took, own)] = f"Typical {phase.name.lower()}"
    # The headline's range is of the counted steps, so a slower one goes by another name.
    kinds = {"Slowest": times.counted, "Warm-up": times.omission == Omission.WARM_UP}
    for name, among in kinds.items():
        slowest = among & (took == took[among].max(initial=0))
        if slowest.any() and not slowest[first]:
            chosen[nearest_to_median(took, slowest, on_path(times, path))] = name
    return chosen
