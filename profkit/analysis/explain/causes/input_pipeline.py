"""The training thread spends its time getting the next batch."""

import numpy as np

from profkit.analysis.explain.causes import Suspect, host_example, time_a_step
from profkit.analysis.explain.replay import Change, Replay
from profkit.model.arrays import Ints
from profkit.model.kinds import Role

# Taking a batch that a worker has ready costs about a millisecond, and no fix removes that.
_HAND_OVER_NS = 1_000_000
_SLOW_NS = 2 * _HAND_OVER_NS  # a hand-over can take twice its usual time
_MOST_STEPS = 0.75  # a loader that is too slow holds up at least this share of the steps
# The worker that a hand-over wakes can take the thread's core for a few time slices.
_DESCHEDULED_NS, _DESCHEDULED_SHARE = 20_000_000, 0.15


def find(replay: Replay) -> Suspect | None:
    trace, host = replay.trace, replay.trace.host
    rows = np.flatnonzero((host.role == Role.DATALOADER) & (host.thread == replay.scope.main))
    rows = trace.outermost(rows)
    if not replay.scope.has_steps and len(rows) > 2:
        rows = rows[1:]  # the first batch also starts the loader
    slow = rows[host.duration[rows] > _SLOW_NS]
    seen = slow[replay.in_steps(host.start[slow])]
    if not len(seen) or _is_scheduling(replay, seen):
        return None
    spans = replay.host_spans(slow)
    return Suspect(
        f"Getting batches takes {time_a_step(replay, host.duration[seen])} on the training "
        f"thread. See {host_example(replay, seen)}.",
        "Prepare batches while the step runs: give the loader workers (num_workers=4), or more "
        "of them. If it has a worker for each core, cache decoded samples or make the "
        "transforms cheaper.",
        (Change(host=spans._replace(end=spans.end - _HAND_OVER_NS)),),
    )


def _is_scheduling(replay: Replay, slow: Ints) -> bool:
    """Short waits in only some steps, which more workers would not remove."""
    host = replay.trace.host
    steps = np.unique(replay.scope.times.steps.at(host.start[slow]))
    return bool(
        len(steps) < _MOST_STEPS * replay.count
        and host.duration[slow].max() < _DESCHEDULED_NS
        and host.duration[slow].sum() < _DESCHEDULED_SHARE * replay.step_ns * replay.count
    )
