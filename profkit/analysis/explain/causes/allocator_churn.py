"""Memory goes back to the driver and is asked for again, step after step."""

import numpy as np

from profkit.analysis.explain.causes import Suspect, host_example, number, time_a_step
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model.arrays import Ints

_STEPS_FOR_A_ROUND = 4  # a cache that is emptied less often than this is no churn
_START_UP_NS = 100_000_000  # the first such call also creates the context


def allocator_calls(replay: Replay) -> Ints:
    return calls_to(replay.trace, Call.ALLOCATE, Call.FREE)


def find(replay: Replay) -> Suspect | None:
    host, rows = replay.trace.host, allocator_calls(replay)
    rows = rows[host.duration[rows] < _START_UP_NS]
    seen = rows[replay.in_steps(host.start[rows])]
    seen = seen[np.argsort(host.start[seen], kind="stable")]
    is_free = is_call(replay.trace, seen, Call.FREE)
    rounds = np.count_nonzero(is_free[:-1] & ~is_free[1:])
    if rounds < (max(replay.count // _STEPS_FOR_A_ROUND, 1) if replay.count > 1 else HABIT):
        return None
    spans = replay.host_spans(rows)
    return Suspect(
        f"{number(replay, int((~is_free).sum()), 'allocation')} and "
        f"{number(replay, int(is_free.sum()), 'free')} go to the driver and take "
        f"{time_a_step(replay, host.duration[seen])}. Each free also waits for the device. "
        f"See {host_example(replay, seen)}.",
        "Do not call empty_cache() in the loop. If the allocator frees its cache because memory "
        "is short, use a smaller batch, fewer different shapes, or "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        (Change(host=spans, unblocked=spans),),
    )
